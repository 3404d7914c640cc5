"""The table of classes and their attributes."""

import csv
import dataclasses
import io
import logging
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from transzero_jax.data.tables.cells import Rows, count_numbers, number, read_rows
from transzero_jax.errors import InputError, some

CLASS_HEADINGS = ("class", "class name", "classname", "classes", "label", "name", "species", "category")
_PROSE_HEADINGS = ("note", "remark", "comment", "description", "source")
_SERIAL_HEADINGS = ("", "id", "class id", "index", "#", "no", "no.", "nr", "nr.", "row", "unnamed: 0")


class Space(NamedTuple):
    """For a table of class-name vectors: what encoded the names, and the directions that its columns stand for."""

    source: str
    basis: Float[np.ndarray, "A V"]


@dataclasses.dataclass(frozen=True, eq=False)
class ClassTable:
    """A row of `values` for each of `names`, and a column for each of `attributes`, in its `units`."""

    names: tuple[str, ...]
    attributes: tuple[str, ...]
    values: Float[np.ndarray, "C A"]
    units: Float[np.ndarray, " A"] | float = 1.0
    space: Space | None = None

    @classmethod
    def of_names(cls, names: Sequence[str]) -> "ClassTable":
        """Classes that have no attributes yet."""
        return cls(tuple(names), (), np.zeros((len(names), 0), np.float32))

    @property
    def matrix(self) -> Float[np.ndarray, "C A"]:
        """Z, as models read it."""
        return (self.values / self.units).astype(np.float32)

    def sorted(self) -> "ClassTable":
        rows, columns = (
            sorted(range(len(n)), key=list(map(name_key, n)).__getitem__) for n in (self.names, self.attributes)
        )
        names, attributes = tuple(self.names[i] for i in rows), tuple(self.attributes[j] for j in columns)
        return ClassTable(names, attributes, self.values[np.ix_(rows, columns)])


def name_key(name: str) -> str:
    """A name without its letter case, its Unicode form, and the choice of spaces or underscores."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def find_class(names: Sequence[str], among: Sequence[str]) -> list[int | None]:
    """Where each of `names` is in `among`. One side may have a serial number, as in "001.Albatross"."""
    keys = [name_key(name) for name in among]
    exact, unnumbered = {key: i for i, key in enumerate(keys)}, dict[str, int | None]()
    for i, key in enumerate(map(without_number, keys)):
        unnumbered[key] = None if key in unnumbered else i
    return [exact.get(key, exact.get(without_number(key), unnumbered.get(key))) for key in map(name_key, names)]


def without_number(key: str) -> str:
    return re.sub(r"^\d+\. ?(?=\D)", "", key)


def read_table(source: Any, attributes: Sequence[str] | None = None) -> ClassTable:
    """Reads a file, a {class: {attribute: value}} mapping, a data frame or a `ClassTable`.

    Given `attributes`, it takes just those columns, in that order.
    """
    label = "The class table"
    if isinstance(source, str | os.PathLike):
        label, rows = str(source), read_rows(Path(source).expanduser())
    elif isinstance(source, ClassTable):
        rows = [
            ["class", *source.attributes],
            *([n, *map(str, v)] for n, v in zip(source.names, source.values, strict=True)),
        ]
    elif isinstance(source, Mapping) and all(isinstance(row, Mapping) for row in source.values()):
        columns = list(dict.fromkeys(key for row in source.values() for key in row))
        rows = [["class", *map(str, columns)]]
        rows += [[str(name), *(str(row.get(key, "")) for key in columns)] for name, row in source.items()]
    elif hasattr(source, "to_csv"):
        rows = [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(source.to_csv()))]
    else:
        raise InputError("Give the classes as a table's path, a data frame or a {class: {attribute: value}} mapping.")
    return _Sheet(label, rows).table(attributes)


class _Sheet:
    """Rows of text, taken apart into a header, a column of class names and columns of numbers."""

    def __init__(self, label: str, rows: Rows) -> None:
        self.label = label
        width = max(map(len, rows), default=0)
        filled = {i: row + [""] * (width - len(row)) for i, row in enumerate(rows, 1) if any(row)}
        top = self._header_row(filled)
        self.header = filled[top]
        self.body = {i: row for i, row in filled.items() if i > top and row != self.header}
        self.columns = [j for j in range(width) if self.header[j] or any(self.cells(j))]

    def cells(self, column: int) -> list[str]:
        return [row[column] for row in self.body.values()]

    def _header_row(self, rows: dict[int, list[str]]) -> int:
        """The first full row, if numbers follow it. Titles and notes above it are passed over."""
        sizes = {i: sum(map(bool, row)) for i, row in rows.items()}
        wide = [i for i, size in sizes.items() if 2 * size > max(sizes.values())]
        numeric = (n for n, i in enumerate(wide) if n and 2 * count_numbers([rows[i]]) >= sizes[i] - 1 > 0)
        if (first := next(numeric, None)) is None:
            if len(wide) > 1:
                return wide[0]
            raise InputError(
                f"{self.label} holds no table. Give a header of attribute names, and a row for each class."
            )
        top = next((i for i in wide[:first] if sizes[i] >= max(sizes[wide[first]] - 1, 3)), wide[first - 1])
        numbers = [value for value in map(number, rows[top]) if value is not None]
        if 2 * len(numbers) >= sizes[top] > 2 and set(np.diff(numbers)) != {1}:
            raise InputError(f"{self.label} has values in row {top}, and no header. Add a row of attribute names.")
        return top

    def _class_column(self) -> int:
        text = [
            j for j in self.columns if 2 * sum(c != "" and number(c) is None for c in self.cells(j)) > len(self.body)
        ]
        headings = [name_key(heading) for heading in self.header]
        named = [j for key in CLASS_HEADINGS for j in self.columns if headings[j] == key]
        return [*(j for j in named if j in text), *named, *text, self.columns[0]][0]

    def _is_serial(self, column: int) -> bool:
        cells = self.cells(column)
        heading = name_key(self.header[column])
        return heading in _SERIAL_HEADINGS and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)

    def _is_prose(self, column: int) -> bool:
        return name_key(self.header[column]).removesuffix("s") in _PROSE_HEADINGS and not count_numbers(
            [self.cells(column)]
        )

    def table(self, attributes: Sequence[str] | None) -> ClassTable:
        of_names = self._class_column()
        columns = [j for j in self.columns if j != of_names and not (self._is_serial(j) or self._is_prose(j))]
        self._distinct("row", "class name", dict(zip(self.body, self.cells(of_names), strict=True)))
        self._distinct("column", "heading", {j + 1: self.header[j] for j in columns})
        if attributes is None:
            attributes = [self.header[j] for j in columns]
        found = {name_key(self.header[j]): j for j in columns}
        if missing := [name for name in attributes if name_key(name) not in found]:
            raise InputError(
                f"{self.label} has no column {some(map(repr, missing))}. Add it, with a value for each class."
            )
        columns = [found.pop(name_key(name)) for name in attributes]
        if found:
            unused = some(repr(self.header[j]) for j in found.values())
            logging.getLogger(__name__).warning(
                "%s: the model was not trained on %s, so it is left out.", self.label, unused
            )
        if len(columns) < 2:
            raise InputError(f"{self.label} has fewer than two attribute columns. Add more, or check its separator.")
        return ClassTable(tuple(self.cells(of_names)), tuple(attributes), self._values(columns, of_names))

    def _distinct(self, axis: str, what: str, names: dict[int, str]) -> None:
        first: dict[str, int] = {}
        for place, name in names.items():
            if not name:
                raise InputError(f"{self.label}: {axis} {place} has no {what}. Fill it in, or remove the {axis}.")
            if (earlier := first.setdefault(name_key(name), place)) != place:
                raise InputError(
                    f"{self.label}: {axis}s {earlier} and {place} have the same {what}, {name!r}. Keep one."
                )

    def _values(self, columns: list[int], of_names: int) -> Float[np.ndarray, "C A"]:
        def refuse(cell: str, fault: str, among: list[int] = columns) -> InputError:
            i, j = next((i, j) for i, row in self.body.items() for j in among if row[j] == cell)
            return InputError(f"{self.label}: row {i} ({self.body[i][of_names]!r}), column {self.header[j]!r} {fault}")

        meaning = {cell: number(cell) for cell in dict.fromkeys(row[j] for row in self.body.values() for j in columns)}
        for cell, value in meaning.items():
            if value is None:
                raise refuse(
                    cell, f"is {repr(cell[:40]) if cell else 'empty'}. Give a number, a percentage, yes or no."
                )
        commas, points = ([cell for cell in meaning if mark in cell] for mark in ",.")
        grouped = [cell for cell in commas + points if re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell)]
        if grouped and commas and (points or grouped == commas):
            raise refuse(
                grouped[0], f"is {grouped[0]!r}, which may be thousands or a fraction. Use only decimal points."
            )
        for j in columns if any("%" in cell for cell in meaning) else ():
            bare = [cell for cell in self.cells(j) if "%" not in cell and meaning[cell]]
            if bare and any("%" in cell for cell in self.cells(j)) and number(bare[0] + "%") is not None:
                raise refuse(bare[0], f"is {bare[0]!r}, among percentages. Write them all with a % sign, or none.", [j])
        return np.array([[meaning[row[j]] for j in columns] for row in self.body.values()], np.float32)


def column_units(values: Float[np.ndarray, "C A"]) -> Float[np.ndarray, " A"]:
    """What to divide each column by, so that one in grams does not drown those that say yes or no.

    Columns on the table's common scale keep a unit of 1, since their sizes carry meaning.
    """
    tops = np.abs(values).max(0)
    yes_or_no = (np.isin(values, (0, 1)).all(0) & (tops == 1)).mean() >= 0.1
    common = 1 if yes_or_no else np.quantile(tops, 0.75, method="lower") or 1
    return np.where(tops > 3 * common, tops / common, 1).astype(np.float32)
