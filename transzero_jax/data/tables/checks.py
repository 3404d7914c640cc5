"""What is doubtful in a table that could be read."""

import numpy as np

from transzero_jax.data.tables.schema import Schema
from transzero_jax.data.tables.table import ClassTable
from transzero_jax.errors import some


def doubtful_rows(table: ClassTable) -> list[str]:
    """Notes on the classes whose rows are empty, or the same as another's."""
    if not table.attributes:
        return []
    notes, empty = [], ~table.known.any(1)
    if empty.any():
        notes.append(f"the row of {some(repr(table.names[i]) for i in np.flatnonzero(empty))} is empty")
    keys, rng = np.zeros(len(table.names)), np.random.default_rng(0)
    for column in table.values.T:  # a random sum tells rows apart without a copy of them
        keys += rng.random() * np.nan_to_num(column / (np.fmax.reduce(np.abs(column)) or 1), nan=-np.pi)
    _, groups, counts = np.unique(keys, return_inverse=True, return_counts=True)
    twins: dict[int, list[str]] = {}
    for i in np.flatnonzero(~empty & (counts[groups] > 1)):
        twins.setdefault(int(groups[i]), []).append(repr(table.names[i]))
    if same := [" = ".join(names[:5]) for names in twins.values()]:
        notes.append(f"some classes have the same attributes, which cannot tell them apart: {some(same)}")
    return notes


def doubtful_values(table: ClassTable, schema: Schema) -> list[str]:
    """Notes on the numbers that lie far from those of training, as they do in another unit."""
    numbers = [j for j, origin in enumerate(table.origins) if origin.kind == "number" and table.known[:, j].any()]
    far, shares, typical = [], [], schema.typical
    for j in numbers:
        values, low, high = table.values[:, j], schema.low[j], schema.high[j]
        top, sizes = max(abs(low), abs(high)), np.nan_to_num(np.abs(values))
        outside = (sizes > 5 * top) | (values < low - 2 * (high - low or top)) | ((sizes > 0) & (sizes < low / 5))
        if not schema.logarithmic[j] and np.count_nonzero(sizes) >= 3 and sizes.max() < typical[j] / 20:
            outside = sizes > 0
        if top:
            shares.append(sizes.max() / top)
        if top and outside.any():
            i = int(outside.argmax())
            far.append(f"{table.attributes[j]!r} is {values[i]:g} for {table.names[i]!r} ({low:g} to {high:g})")
    if len(shares) >= 3 and 0 < max(shares) < 0.02:
        return [
            f"its numbers reach only {np.nanmax(table.values[:, numbers]):g}, far below the training range, which "
            f"reached {schema.high[numbers].max():g}; check their scale"
        ]
    return [f"some values lie far outside the training range, so check their unit: {some(far, 3)}"] if far else []
