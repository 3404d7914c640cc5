"""A typed column, and its cells as numbers."""

import collections
import dataclasses
import functools
import itertools
import math
import re
import shlex
from typing import Literal

import numpy as np
from jaxtyping import Float

from transzero_jax.data.tables import cells as c
from transzero_jax.data.tables.grid import Grid
from transzero_jax.errors import InputError, some

Kind = Literal["number", "flag", "words", "text", "ignored"]
KINDS: tuple[Kind, ...] = ("number", "flag", "words", "text", "ignored")
_ODD = re.compile(r"\n(?!-?[0-9]{1,15}+(?:[.,][0-9]++)?+\n)(.*)(?=\n)")
_AMBIGUOUS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}([.,])\d{3}(?![\d.,]|e[+-]?\d)")
# What shows a mark to be the decimal one: digits that are no thousands, or the other mark between thousands.
_DECIMAL = {
    mark: re.compile(
        rf"[{mark}](?:\d{{1,2}}|\d{{4,}}|\d+e[+-]?\d+)(?![\d.,])|(?<![\d.,])(?:0|\d{{4,}})[{mark}]\d"
        rf"|\d[{other}]\d{{3}}[.,]\d"
    )
    for mark, other in (".,", ",.")
}
_STRAYS = 0.05  # the share of a column of numbers that may be words, which are then unknown
_CODES = (-99999, -9999, -999.9, -999, -99, -1, 999, 9999, 99999)


@dataclasses.dataclass(frozen=True)
class Column:
    """How a column is read.

    Numbers are in `unit`. Each of `words` is an attribute. With `ticks`, an empty cell says no. With `dates`, a date
    stands for the range that a spreadsheet made it of. `reason` says why a column is ignored.
    """

    heading: str
    kind: Kind
    unit: str = ""
    words: tuple[str, ...] = ()
    ticks: bool = False
    dates: bool = False
    reason: str = ""

    @property
    def attributes(self) -> tuple[str, ...]:
        """The names of the attributes that it gives."""
        if self.kind == "words":
            return tuple(f"{self.heading}: {word}" for word in self.words)
        return (self.heading,) if self.kind in ("number", "flag") else ()


class Cells:
    """One column of a grid: its `distinct` cells, each read once, and for each of its `rows` which of them it has.

    `odd` counts the cells that are not plain numbers, which few of a large table are.
    """

    def __init__(self, grid: Grid, index: int) -> None:
        self.grid, self.heading, self.all = grid, grid.headings[index], grid.columns[index]
        cells, self.rows = self.all, np.arange(len(self.all))
        if len(set(cells[:2_000])) < 1_500:  # or else they are measurements, not worth sorting out
            first: dict[str, int] = {}
            starts = np.fromiter(map(first.setdefault, cells, itertools.count()), int)
            cells, self.rows = list(first), (np.cumsum(starts == self.rows) - 1)[starts]
        self.text = "\n".join(cells)
        if self.text.count("\n") >= len(cells):
            self.text = "\n".join(cell.replace("\n", "; ") for cell in cells)
        self.odd = collections.Counter(_ODD.findall(f"\n{self.text}\n"))
        if len(cells) < len(self.all):
            counts = zip(self.distinct, np.bincount(self.rows).tolist(), strict=True)
            self.odd = collections.Counter({cell: count for cell, count in counts if cell in self.odd})
        self.plain = len(self.all) - self.odd.total()
        stated = c.unit_of(c.tidy(grid.units.get(self.heading, "")).strip("()"))
        self.unit = stated if c.dimension(stated) != stated else c.split_unit(self.heading)[1]

    @functools.cached_property
    def distinct(self) -> list[str]:
        return self.text.split("\n")

    @functools.cached_property
    def tidied(self) -> dict[str, str]:
        """Each distinct cell, and its tidy text."""
        return {cell: c.tidy(cell) for cell in self.distinct}

    @functools.cached_property
    def are_counts(self) -> bool:
        """Whether its numbers are small and whole, so that "none" is zero and not a program's word for unknown."""
        return not self.unit and not re.search(r"\d{3}|\d[.,]\d|\d ?[^\W\d]", self.text)

    def refuse(self, cell: str, fault: str) -> InputError:
        where = self.grid.where(int(np.argmax(self.rows == self.distinct.index(cell))), self.heading)
        if cell.startswith("="):
            return InputError(
                f"{where} is a formula with no value. Open the file in a spreadsheet and save it, which computes it."
            )
        return InputError(f"{where} is {cell[:40]!r}, {fault}")

    def option(self, kind: Kind) -> str:
        """The option that gives this column a `kind`."""
        return f"--column {shlex.quote(f'{self.heading}={kind}')}"


def decimal_mark(grid: Grid) -> str | None:
    """The decimal mark that a table's first numbers show, if they show one."""
    numbers = (cell for column in grid.columns for cell in column[:100] if cell[:1].isdigit() or cell[:1] == "-")
    text = "\n".join(cell for cell in numbers if not c.date(cell))
    marks = [mark for mark, pattern in _DECIMAL.items() if mark in text and pattern.search(text)]
    return marks[0] if len(marks) == 1 else None


def read_values(
    cells: Cells, column: Column, decimal: str | None, span: tuple[float, float] | None = None
) -> Float[np.ndarray, "rows attributes"]:
    """A column's attributes, with NaN for unknown. `span` is the range that a model knows a number to have."""
    if column.kind == "words":
        return _word_values(cells, column)[cells.rows]
    if column.kind == "flag":
        return _flag_values(cells, column)[cells.rows, None]
    if column.kind == "number":
        return _without_codes(cells, _number_values(cells, column, _column_mark(cells, decimal)), span)[
            cells.rows, None
        ]
    return np.zeros((len(cells.rows), 0))


def _word_values(cells: Cells, column: Column) -> Float[np.ndarray, "distinct words"]:
    places = {word: j for j, word in enumerate(column.words)}
    rows, new = np.full((len(cells.tidied), len(places)), np.nan), dict[str, None]()
    for row, (cell, text) in zip(rows, cells.tidied.items(), strict=True):
        if cell.startswith("="):
            raise cells.refuse(cell, "")
        found = c.words(text)
        new |= dict.fromkeys(word for word in found if word not in places)
        if known := [places[word] for word in found if word in places]:
            row[:] = 0
            row[known] = 1
    if new:
        cells.grid.notes.append(
            f"column {cells.heading!r} has {some(map(repr, new))}, which the model never saw, and passes over; "
            f"it knows {some(map(repr, column.words), 12)}"
        )
    order = {cell: i for i, cell in enumerate(cells.tidied)}
    return rows[[order[cell] for cell in cells.distinct]]


def _flag_values(cells: Cells, column: Column) -> Float[np.ndarray, " distinct"]:
    marks = {text for text in cells.tidied.values() if not c.is_unknown(text)}
    flags = dict(c.FLAGS)
    if marks & (c.TICKS - {"x", "×"}):  # beside a tick, a cross says no
        flags |= {"x": 0.0, "×": 0.0}
    if "+" in marks:
        flags["-"] = 0.0
    elif (column.ticks or (marks and marks <= c.TICKS)) and all(flags.get(mark) for mark in marks):
        flags |= dict.fromkeys(c.DASHES, 0.0)
    meaning = {}
    for cell, text in cells.tidied.items():
        share = c.quantity(text, "," if "," in text else ".")
        if text in flags or c.is_unknown(text):
            meaning[cell] = flags.get(text, math.nan)
        elif share and share.unit in ("", "%") and 0 <= (value := share.value / (100 if share.unit else 1)) <= 1:
            meaning[cell] = value
        else:
            raise cells.refuse(cell, "in a column of yes and no. Give one of those, or leave the cell empty.")
    return np.array(list(map(meaning.get, cells.distinct)), float)


def _column_mark(cells: Cells, of_table: str | None) -> str:
    """The mark that makes a fraction of 1.200 or 1,200, as the column, the table or the kind of file shows it."""
    present = [mark for mark in ".," if mark in cells.text]
    text = cells.text if len(present) > 1 else "\n".join(cells.text.split("\n", 2_000)[:2_000])
    shown = [mark for mark in ".," if present and _DECIMAL[mark].search(text)]
    if len(shown) == 1:
        return shown[0]
    if not present or not (doubt := _AMBIGUOUS.search(text := cells.text)):
        return "."
    mark, other = doubt[1], ",."[".,".index(doubt[1])]
    # Whoever writes 500 beside 1.200 means thousands: a fraction would be 1.2, or its neighbour 500.000.
    wholes = [int(whole) for whole in re.findall(r"(?<![\d.,])[1-9]\d{0,14}(?![\d.,])", text)]
    wholes = [whole for whole in wholes if whole not in (999, 9999)]
    hundreds = bool(wholes) and 100 <= max(wholes) < 1000
    padded = any(match[0].endswith("0") for match in _AMBIGUOUS.finditer(text))
    usual = of_table or cells.grid.decimal
    if not shown and len({match[1] for match in _AMBIGUOUS.finditer(text)}) == 1:
        if (usual == other and (of_table or hundreds or mark == ",")) or (hundreds and padded and not of_table):
            return other
        if (usual or ".") == mark and not (wholes and padded) and (of_table or not hundreds):
            return mark
    raise cells.refuse(
        next(cell for cell in cells.distinct if doubt[0] in cell),
        f"which may be thousands or a fraction. Write such cells as {doubt[0].replace(mark, '')}, or as {doubt[0]}0.",
    )


def _number_values(cells: Cells, column: Column, mark: str) -> Float[np.ndarray, " distinct"]:
    other = ",."[".,".index(mark)]
    odd = [*cells.odd, *({cell for cell in cells.distinct if other in cell} if other in cells.text else ())]
    texts = {cell: c.tidy(cell) for cell in odd}
    found = {cell: c.quantity(text, mark) for cell, text in texts.items()}
    units = {quantity.unit for quantity in found.values() if quantity} - {""}
    if not cells.unit and (len(units) > 1 or "%" in units):
        for cell, text in cells.tidied.items():
            if (bare := c.quantity(text, mark)) and bare.value and not bare.unit and not c.is_unknown(text):
                among = "percentages" if "%" in units else some(sorted(units))
                raise cells.refuse(cell, f"among {among}. Give every number of the column its unit, or none.")
    bare_unit = cells.unit or (min(units) if len(units) == 1 else column.unit)
    strays = [cell for cell, text in texts.items() if c.type_of(cell) == "words" and text != "none" and cell[0] != "="]
    if strays and sum(cells.odd[cell] for cell in strays) <= _STRAYS * len(cells.all):
        cells.grid.notes.append(
            f"column {cells.heading!r} has {some(repr(cell[:40]) for cell in strays)} among numbers, taken for unknown"
        )
        texts |= dict.fromkeys(strays, "?")
    meaning = {cell: _value(cells, column, cell, texts[cell], found[cell], bare_unit) for cell in texts}
    scale = c.convert(1.0, bare_unit, column.unit) or 1.0
    plain = cells.text.replace(mark, ".")
    if meaning:
        spelled = {cell: str(value / scale) for cell, value in meaning.items()}
        plain = "\n".join(map(spelled.get, cells.distinct, plain.split("\n")))
    return scale * np.fromstring(plain, sep="\n")


def _value(cells: Cells, column: Column, cell: str, text: str, found: c.Quantity | None, bare_unit: str) -> float:
    """One cell that is not a plain number, in the column's unit."""
    if ends := c.date(text):
        if not column.dates:
            raise cells.refuse(
                cell,
                f"a date, which a spreadsheet may have made of the range {min(ends)}-{max(ends)}. Type it as "
                f"'{min(ends)} to {max(ends)}', or read all such dates as ranges with {cells.option('number')}.",
            )
        found = c.Quantity(sum(ends) / 2, "")
    if found is None:
        if c.is_unknown(text) or (text == "none" and not cells.are_counts):
            return math.nan
        if text in c.FLAGS:
            return c.FLAGS[text]
        raise cells.refuse(
            cell,
            f"among numbers. Give a number or leave it empty, or read the column as words: {cells.option('words')}.",
        )
    unit = found.unit or bare_unit
    if not column.unit:
        return found.value / 100 if found.unit == "%" else found.value
    if (value := c.convert(found.value, unit or column.unit, column.unit)) is None:
        raise cells.refuse(cell, f"in a column of {column.unit}. Give it in that unit.")
    return value


def _without_codes(
    cells: Cells, values: Float[np.ndarray, " distinct"], span: tuple[float, float] | None
) -> Float[np.ndarray, " distinct"]:
    """Makes unknown the numbers that stand for it, such as -999, where they lie outside the others' range."""
    coded = np.isin(values, _CODES)
    if not coded.any():
        return values
    rest = values[~coded & ~np.isnan(values)]
    low, high = span or ((rest.min(), rest.max()) if len(rest) else (0, math.inf))
    for code in np.unique(values[coded]):
        if code == -1:  # AWA's, in columns that otherwise stop at 0
            unknown = low == 0 and 20 <= high < math.inf
        else:
            unknown = code < 3 * min(low, 0) if code < 0 else code > 10 * high > 0
        if unknown:
            values[values == code] = np.nan
            cells.grid.codes.setdefault(code, []).append(repr(cells.heading))
    return values
