"""A table's cells by column, and what settles its shape."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Sequence

from transzero_jax.data.tables.cells import plain_text, type_of
from transzero_jax.data.tables.names import find_class, name_key
from transzero_jax.errors import InputError

SAMPLE = 60  # the rows and columns that show a table's shape


@dataclasses.dataclass(frozen=True)
class Hints:
    """What settles a table's shape.

    `classes` are names that it should have, such as the photos' folders, and `columns` are headings that it should
    have, such as a model's. `usual_names` is the heading that had the class names before. The rest are the user's
    choices: the heading of the class `names`, the `sheet` and the `layout`.
    """

    classes: Sequence[str] = ()
    columns: Sequence[str] = ()
    usual_names: str = ""
    names: str = ""
    sheet: str = ""
    layout: str = ""


@dataclasses.dataclass
class Grid:
    """Cells by column. `names` is the column of class names once it is taken out; a class may have several rows."""

    label: str
    headings: list[str]
    columns: list[Sequence[str]]
    numbers: Sequence[int] = ()  # of the rows in the file, while they are its rows
    decimal: str | None = "."
    units: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    codes: dict[float, list[str]] = dataclasses.field(default_factory=dict)  # that stand for unknown, and where
    names: Sequence[str] = ()
    names_heading: str = ""

    def where(self, row: int, heading: str) -> str:
        """A cell's place, to start a message with."""
        name = repr(self.names[row][:60])
        place = f"row {self.numbers[row]} ({name})" if self.numbers else f"class {name}"
        return f"{self.label}: {place}, column {heading!r}"

    def keep_rows(self, rows: Sequence[int]) -> None:
        self.columns = [[column[i] for i in rows] for column in self.columns]
        self.numbers = [self.numbers[i] for i in rows] if self.numbers else ()


def matches(wanted: Sequence[str], cells: Collection[str]) -> int:
    """How many of the names `wanted` are among `cells`."""
    return len(set(find_class(wanted, list(set(cells)))) - {None}) if wanted else 0


def usual_type(cells: Iterable[str]) -> str:
    counts = collections.Counter(map(type_of, cells))
    del counts["unknown"]
    return max(sorted(counts), key=counts.__getitem__, default="unknown")


def checked(grid: Grid) -> Grid:
    """Tidies the names, and refuses a row or a column that has no name of its own."""
    grid.names = list(map(plain_text, grid.names))
    grid.headings = list(map(plain_text, grid.headings))
    grid.units = {plain_text(heading): unit for heading, unit in grid.units.items()}
    if "" in grid.names:
        place = f"row {grid.numbers[grid.names.index('')]}" if grid.numbers else "a column"
        raise InputError(f"{grid.label}: {place} has no class name. Fill it in, or remove it if it is a summary.")
    seen = set()
    for heading, column in zip(grid.headings, grid.columns, strict=True):
        if not heading and not all(map(str.isdecimal, column)):
            row = next(i for i, cell in enumerate(column) if cell or i == len(column) - 1)
            raise InputError(
                f"{grid.where(row, '')} holds {column[row][:40]!r} under no heading. Name the column; or if a cell "
                "of that row has the separator in it, put the cell in quotes."
            )
        if (key := name_key(heading)) in seen:
            raise InputError(f"{grid.label} has two columns headed {heading!r}. Give each its own name.")
        seen.add(key)
    return grid
