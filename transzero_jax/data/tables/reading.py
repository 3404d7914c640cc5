"""Reading a table of classes, by itself or through a model's schema."""

import csv
import dataclasses
import io
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from transzero_jax.data.tables import checks
from transzero_jax.data.tables.cells import is_unknown, tidy
from transzero_jax.data.tables.columns import KINDS, Cells, Column, decimal_mark, read_values
from transzero_jax.data.tables.grid import Grid, Hints, checked
from transzero_jax.data.tables.kinds import infer_column, writes_no
from transzero_jax.data.tables.names import find_heading, name_key
from transzero_jax.data.tables.schema import Schema, Values
from transzero_jax.data.tables.shapes import read_grid
from transzero_jax.data.tables.sheets import Sheet, as_text, limit, read_sheets
from transzero_jax.data.tables.table import ClassTable
from transzero_jax.errors import InputError, all_of, some, suggest

MAX_VALUES = 50_000_000


@dataclasses.dataclass(frozen=True)
class TableFile:
    """A path with `read_table`'s options, which serves wherever a table does."""

    path: str
    columns: str = ""
    sheet: str = ""
    layout: str = ""

    def __str__(self) -> str:
        return self.path


def read_table(
    source: Any,
    like: ClassTable | None = None,
    *,
    columns: Mapping[str, str] | str = "",
    sheet: str = "",
    layout: str = "",
    classes: Sequence[str] = (),
    names_suffice: bool = False,
) -> ClassTable:
    """Reads a table of classes, as people keep it.

    Args:
        source: a CSV file or a workbook, a data frame, a {class: {column: value}} or {class: description} mapping,
            a list of names, or a `ClassTable`.
        like: a model's table. Its schema then reads this one: the attributes are the same, on the same scale,
            and what is doubtful is logged.
        columns: kinds in place of those inferred, as in {"legs": "words"} or "legs=words; id=ignored".
            The kind "class" marks the class names.
        sheet: the sheet of a workbook that has several tables.
        layout: "rows" or "columns" for where the classes are, or "long" for a row for each value.
        classes: names that the table should have, which settle its shape.
        names_suffice: with `like`, accepts a table that has none of its attributes.

    Example:
        >>> table = read_table({"tiger": {"weight": "90-310 kg", "mane": "no"}, "lion": {"mane": "yes"}})
        >>> table.cell("tiger", "weight"), table.cell("lion", "weight"), table.cell("lion", "mane")
        (200.0, None, True)
    """
    if isinstance(source, TableFile):
        source, columns, sheet, layout = dataclasses.astuple(source)
    if isinstance(source, ClassTable) and not columns:
        if like is None:
            return source
        if source.columns == like.columns and (like.schema or source.known.all()):
            return _on_scale(dataclasses.replace(source, units=like.units, schema=like.schema), like)
    kinds = _chosen_kinds(columns)
    names = next((heading for heading, kind in kinds.items() if kind == "class"), "")
    kinds.pop(names, None)
    hints = Hints(classes, names=names, sheet=sheet, layout=layout)
    if like is None:
        return _first_table(_grid_of(source, hints), kinds)
    schema = like.schema or Schema.of_numbers(like.attributes, like.values, like.units)
    expected = [column.heading for column in schema.columns if column.attributes]
    grid = _grid_of(source, dataclasses.replace(hints, columns=expected, usual_names=schema.names_heading))
    table = _on_scale(_later_table(grid, schema, names_suffice), like)
    notes = (*grid.notes, *checks.doubtful_values(table, schema), *checks.doubtful_rows(table))
    for note in notes:
        logging.getLogger(__name__).warning("%s: %s.", grid.label, note)
    return dataclasses.replace(table, notes=notes)


def _chosen_kinds(columns: Mapping[str, str] | str) -> dict[str, str]:
    if isinstance(columns, str):
        if columns.strip() and "=" not in columns:
            raise InputError(f"{columns!r} names no kind of column. Give HEADING=KIND, as in legs=words.")
        columns = {key.strip(): kind.lower() for key, kind in re.findall(r"(.+?)= *(\w*) *(?:[;,]|$)", columns)}
    if wrong := [kind for kind in columns.values() if kind not in (*KINDS, "class")]:
        raise InputError(f"There is no kind of column {wrong[0]!r}. {suggest(wrong[0], (*KINDS, 'class'))}")
    return dict(columns)


def _on_scale(table: ClassTable, like: ClassTable) -> ClassTable:
    """The benchmarks' rows have unit length, and their published tables are in percent. This converts the latter.

    A row with unknown cells has no length, so it is scaled as if the table's largest number were the model's.
    """
    whole = np.linalg.norm(like.values[like.known.all(1)], axis=1)
    if (like.schema and like.schema.bounded) or not len(whole) or np.abs(whole - 1).max() > 0.05:
        return table
    sizes = np.abs(np.nan_to_num(table.values))
    if (lengths := np.linalg.norm(sizes, axis=1)).max() < 1.5:
        return table
    factor = sizes.max() / (np.nanmax(np.abs(like.values[:, table.known.any(0)])) or 1)
    scales = np.where(table.known.all(1) & (lengths > 0), lengths, factor)
    return dataclasses.replace(table, values=table.values / scales[:, None])


def _grid_of(source: Any, hints: Hints) -> Grid:
    """A file's table, or a program's. Of those, all but a data frame say where their class names are."""
    if isinstance(source, str | os.PathLike):
        return read_grid(str(source), read_sheets(Path(source).expanduser()), hints)
    label = "The class table"
    rows: list[list[str]]
    if isinstance(source, ClassTable):
        rows = source.rows()
    elif isinstance(source, Mapping):
        cells = [row if isinstance(row, Mapping) else {"description": row} for row in source.values()]
        if any(not isinstance(row, Mapping | str | None) for row in source.values()):
            raise InputError("A mapping of classes must give each a {column: value} mapping, or a description.")
        keys = list(dict.fromkeys(key for row in cells for key in row))
        rows = [["class", *map(str, keys)]]
        for name, row in zip(source, cells, strict=True):
            rows.append([str(name), *("?" if row.get(key) is None else as_text(row[key]) for key in keys)])
    elif isinstance(source, list | tuple) and all(isinstance(name, str) for name in source):
        rows = [["class"], *([name] for name in source)]
    elif hasattr(source, "to_csv"):
        rows = [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(source.to_csv()))]
        if all(row[0].isdecimal() for row in rows[1:]) and not rows[0][0] and len(rows[0]) > 1:
            rows = [row[1:] for row in rows] if any(not c[-1:].isdigit() for c in rows[-1][1:] if c) else rows
        return read_grid(label, [Sheet(rows)], hints)
    else:
        raise InputError("Give the classes as a table's path, a data frame or a {class: {attribute: value}} mapping.")
    if len(rows) < 2:
        raise InputError(f"{label} names no class. Give at least one.")
    names, *columns = zip(*rows[1:], strict=True)
    return checked(Grid(label, rows[0][1:], list(columns), names=names))


def _first_table(grid: Grid, kinds: Mapping[str, Any]) -> ClassTable:
    chosen = {}
    for (heading, kind), index in zip(kinds.items(), find_heading(list(kinds), grid.headings), strict=True):
        if index is None:
            raise InputError(f"{grid.label} has no column {heading!r}. {suggest(heading, grid.headings)}")
        chosen[index] = kind
    classes, spells_no, decimal = len(set(map(name_key, grid.names))), writes_no(grid), decimal_mark(grid)
    columns, blocks, faults, written, width = [], [], [], {}, 0
    for index in range(len(grid.columns)):
        cells = Cells(grid, index)
        columns.append(column := infer_column(cells, classes, spells_no, chosen.get(index)))
        limit(grid.label, (width := width + len(column.attributes)) * len(grid.names), MAX_VALUES, "attribute values")
        try:
            blocks.append(read_values(cells, column, decimal))
        except InputError as error:
            faults.append(error)
        if column.kind not in ("number", "flag"):
            written[column.heading] = grid.columns[index]
    if faults:
        raise all_of(faults, "columns", 5)
    table = _by_class(grid, columns, blocks, written)
    table = dataclasses.replace(table, schema=Schema.fit(columns, table.values, grid.names_heading))
    return dataclasses.replace(table, notes=(*grid.notes, *checks.doubtful_rows(table)))


def _later_table(grid: Grid, schema: Schema, names_suffice: bool) -> ClassTable:
    found, decimal = find_heading([column.heading for column in schema.columns], grid.headings), decimal_mark(grid)
    limit(grid.label, len(schema.low) * len(grid.names), MAX_VALUES, "attribute values")
    blocks, written, absent = [], {}, []
    for column, index in zip(schema.columns, found, strict=True):
        if index is None:
            blocks.append(np.full((len(grid.names), len(column.attributes)), np.nan))
            absent += [repr(column.heading)] if column.attributes else []
            continue
        j = schema.places[column.heading].start
        span = (schema.low[j], schema.high[j]) if column.kind == "number" else None
        blocks.append(read_values(Cells(grid, index), column, decimal, span))
        if column.kind not in ("number", "flag"):
            written[column.heading] = grid.columns[index]
    if absent and len(absent) == sum(bool(column.attributes) for column in schema.columns) and not names_suffice:
        raise InputError(f"{grid.label} has none of the model's columns: {some(absent)}. Add some of them.")
    if absent:
        grid.notes.append(f"it has no column {some(absent)}, so those cells are unknown")
    unused = []
    for index in sorted(set(range(len(grid.columns))) - set(found)):
        column = infer_column(Cells(grid, index), len(set(grid.names)), True)
        if column.kind == "text":  # a description needs no training
            schema = dataclasses.replace(schema, columns=(*schema.columns, column))
            written[column.heading] = grid.columns[index]
        elif column.attributes:
            unused.append(repr(column.heading))
    if unused:
        grid.notes.append(f"the model was not trained on {some(unused)}, so it is left out")
    return dataclasses.replace(_by_class(grid, schema.columns, blocks, written), schema=schema)


def _by_class(
    grid: Grid, columns: Sequence[Column], blocks: list[Values], written: Mapping[str, Sequence[str]]
) -> ClassTable:
    """One row for each class. Several rows give the mean of their numbers and flags, and all their words."""
    attributes = tuple(name for column in columns for name in column.attributes)
    values = np.concatenate([np.zeros((0, len(grid.names))), *(block.T for block in blocks)]).T
    grid.notes += [f"{code:g} is taken for unknown in {some(where)}" for code, where in grid.codes.items()]
    groups: dict[str, list[int]] = {}
    for i, name in enumerate(grid.names):
        groups.setdefault(name_key(name), []).append(i)
    first = [rows[0] for rows in groups.values()]
    if repeated := [rows for rows in groups.values() if len(rows) > 1]:
        is_word = np.array([column.kind == "words" for column in columns for _ in column.attributes], bool)
        joined = {heading: list(cells) for heading, cells in written.items()}
        for rows in repeated:
            own = np.sort(values[rows], 0)  # so that the order of rows leaves no trace in the rounding
            counts = (~np.isnan(own)).sum(0)
            mean = np.nansum(own, 0) / np.where(counts, counts, np.nan)
            values[rows[0]] = np.where(is_word, np.fmax.reduce(own), mean)
            for cells in joined.values():
                cells[rows[0]] = "; ".join(dict.fromkeys(cells[i] for i in rows if not is_unknown(tidy(cells[i]))))
        names = some(repr(grid.names[rows[0]]) for rows in repeated)
        grid.notes.append(f"there are several rows for {names}: numbers and flags are averaged, and words joined")
        values, written = values[first], {key: [cells[i] for i in first] for key, cells in joined.items()}
    return ClassTable(tuple(grid.names[i] for i in first), attributes, values, written=written)
