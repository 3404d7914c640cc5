"""How a table and a collection of photos were understood, in words."""

import collections
import dataclasses
import difflib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from transzero_jax.data.photos import Collection, read_collection
from transzero_jax.data.sources.folder import folder_task, with_copies
from transzero_jax.data.tables import ClassTable, read_table
from transzero_jax.data.tables.columns import KINDS, Column
from transzero_jax.data.tables.names import find_class, loose_key
from transzero_jax.data.task import Task
from transzero_jax.errors import InputError, some

_QUICK_PHOTOS, _QUICK_BYTES = 4_000, 200_000_000  # what can be decoded in a second or two


def inspect(photos: str | None = None, attributes: str | None = None, **options: Any) -> list[str]:
    """The long form, in lines, for either or both. `options` are those of `read_table`."""
    if not photos and not attributes:
        raise InputError("There is nothing to inspect. Give a folder of photos, --attributes TABLE, or both.")
    collection = read_collection(photos) if photos else None
    table, lines = None, []
    if attributes:
        table = read_table(attributes, classes=collection.names if collection else (), **options)
        lines += [f"{attributes}: {_sizes(table)}", *_columns(table), *_unknown(table), *_notes(table.notes)]
        lines += [] if collection else [f"  classes: {some(table.names, 20)}"]
    if photos and collection:
        lines += _photos(photos, collection, table)
    return lines


def summary(task: Task) -> list[str]:
    """The short form, in lines. A benchmark has only its notes."""
    if task.originals is None:
        return [f"{task.name}: {note}." for note in task.notes]
    table, lines = task.table, []
    if table.schema:
        ignored = [f"{column.heading!r} ({column.reason})" for column in table.columns if column.kind == "ignored"]
        lines += [f"Table: {_sizes(table)}", *_notes([f"left out: {some(ignored, 10)}"] if ignored else [])]
        lines += _unknown(table) + _notes(table.notes)
    return [*lines, f"Photos: {_counts(task)}", *_notes(task.notes)]


def _notes(notes: Sequence[str]) -> list[str]:
    return [f"  {note}" for note in notes]


def _sizes(table: ClassTable) -> str:
    counts = collections.Counter(table.kinds.values())
    kinds = ", ".join(f"{counts[kind]} {kind}" for kind in KINDS if counts[kind])
    return f"{len(table.names):,} classes, {len(table.attributes):,} attributes" + (
        f"; columns: {kinds}" if kinds else ""
    )


def _gaps(table: ClassTable) -> dict[str, np.ndarray]:
    """For each column that gives attributes, which classes' cells are unknown."""
    places, known = table.schema.places if table.schema else {}, table.known
    return {heading: ~known[:, place.start] for heading, place in places.items() if place.stop > place.start}


def _unknown(table: ClassTable) -> list[str]:
    gaps = np.array(list(_gaps(table).values()))
    if not gaps.any():
        return []
    counts = gaps.sum(0)
    most = (f"{table.names[i]} ({counts[i]})" for i in np.argsort(-counts, kind="stable") if counts[i])
    return [f"  {gaps.sum():,} of {gaps.size:,} cells are unknown, and will be estimated: {some(most)}"]


def _columns(table: ClassTable) -> list[str]:
    gaps, schema = _gaps(table), table.schema

    def reading(column: Column) -> str:
        if column.kind in ("ignored", "text", "words") or not schema:
            return column.reason or some(column.words, 8) or "kept as a description"
        j = schema.places[column.heading].start
        if column.kind == "flag":
            return f"yes for {(table.values[:, j] > 0.5).sum():,}" + ("; an empty cell is no" if column.ticks else "")
        span = f"{schema.low[j]:g} to {schema.high[j]:g} {column.unit}".strip()
        return f"{span}, by its logarithm" if schema.logarithmic[j] else span

    rows = [("column", "kind", "unknown", "read as")]
    rows += [
        (c.heading or "(no heading)", c.kind, str(np.sum(gaps.get(c.heading, 0)) or ""), reading(c))
        for c in table.columns
    ]
    width = max(len(row[0]) for row in rows)
    return [f"  {name:{width}}  {kind:7}  {unknown:>7}  {read}" for name, kind, unknown, read in rows if table.columns]


def _counts(task: Task) -> str:
    sizes = np.bincount(task.labels[task.split.train], minlength=len(task.table.names))
    seen = sizes[sizes > 0] if sizes.any() else np.zeros(1, int)
    text = f"{seen.sum():,} to train on, of {np.count_nonzero(seen):,} classes ({seen.min():,} to {seen.max():,} each)"
    tested = f"; {len(task.split.test):,} to test on" if len(task.split.test) else ""
    return f"{text}{tested}; {(sizes == 0).sum():,} classes have none to train on"


def _photos(root: str, collection: Collection, table: ClassTable | None) -> list[str]:
    """Goes on past what would stop `fit`, so as to show all of it."""
    names, faults = table.names if table else (), []
    rows = find_class(collection.names, names)
    free = {loose_key(name): name for i, name in enumerate(names) if i not in rows}
    for name in (name for name, row in zip(collection.names, rows, strict=True) if row is None and table):
        close = difflib.get_close_matches(loose_key(name), free, n=1)
        if close or (table and table.attributes):
            faults.append(f"no row for {name!r}" + (f", which nearly matches {free[close[0]]!r}" if close else ""))
    classes = ClassTable.of_names(names).merged(ClassTable.of_names(collection.names))
    task = folder_task(root, dataclasses.replace(collection, barren={}), classes, "The table")
    faults += [f"the folder {name!r} has no photos" for name in collection.barren]
    if len(task.photos) > _QUICK_PHOTOS or sum(map(_size, task.photos)) > _QUICK_BYTES:
        faults.append("too many to open now: fit looks for broken photos and for copies")
    else:
        try:
            task = with_copies(task)
        except InputError as error:
            faults.append(str(error))
    sizes = np.bincount(task.labels[task.split.train], minlength=len(classes.names))
    having = [f"{name} ({size})" for name, size in zip(classes.names, sizes, strict=True) if size]
    lacking = [name for name, size in zip(classes.names, sizes, strict=True) if not size]
    lists = [f"with photos: {some(having, 200)}", f"without photos: {some(lacking, 200) or 'none'}"]
    return [f"{root}: {_counts(task)}", *_notes([*lists, *task.notes, *faults])]


def _size(photo: Any) -> int:
    if entry := getattr(photo, "entry", None):
        return int(entry.file_size)
    return os.path.getsize(photo) if os.path.exists(str(photo)) else 0
