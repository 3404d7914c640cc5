"""The table of classes and their attributes."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from transzero_jax.data.tables import headings
from transzero_jax.data.tables.cells import is_unknown, plain_text, split_unit, tidy, words
from transzero_jax.data.tables.columns import Column, Kind
from transzero_jax.data.tables.names import find_class, find_heading, name_key
from transzero_jax.data.tables.schema import Schema
from transzero_jax.data.tables.sheets import as_text
from transzero_jax.errors import InputError, suggest

Cell = float | bool | tuple[str, ...] | str | None


class Space(NamedTuple):
    """For a table of class-name vectors: what encoded the names, and the directions that its columns stand for."""

    source: str
    basis: Float[np.ndarray, "A V"]


class Attribute(NamedTuple):
    """Where an attribute comes from: its plain `name`, its `column` and that one's `kind`, and its `word` if any."""

    name: str
    column: str
    kind: Kind
    word: str | None


@dataclasses.dataclass(frozen=True, eq=False)
class ClassTable:
    """Classes and what describes them, as `read_table` gives it.

    Attributes:
        names: the classes.
        attributes: a name for each number, each flag and each word of a column, such as "wing colour: black".
        values: [classes, attributes] as read, with NaN for unknown. Models read `matrix`.
        units: what `matrix` divides by, for a table with no schema.
        space: set if the values are vectors of the class names.
        schema: how the columns were read and are scaled. A benchmark's table has none.
        written: the cells of the columns that are neither numbers nor flags, by heading.
        notes: what the reader left out, merged or doubted.

    Example:
        >>> table = read_table({"tiger": {"coat": "orange, black"}, "panda": {"coat": "black, white"}})
        >>> table.kinds, table.cell("tiger", "coat")
        ({'coat': 'words'}, ('orange', 'black'))
    """

    names: tuple[str, ...]
    attributes: tuple[str, ...]
    values: Float[np.ndarray, "C A"]
    units: Float[np.ndarray, " A"] | float = 1.0
    space: Space | None = None
    schema: Schema | None = None
    written: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"ClassTable({len(self.names)} classes, {len(self.columns)} columns, {len(self.attributes)} attributes)"

    @classmethod
    def of_names(cls, names: Sequence[str]) -> "ClassTable":
        """Classes that have no attributes yet."""
        return cls(tuple(names), (), np.zeros((len(names), 0), np.float32))

    @functools.cached_property
    def matrix(self) -> Float[np.ndarray, "C A"]:
        """Z, as models read it: scaled, and with estimates in place of unknown cells."""
        return self.schema.matrix(self.values) if self.schema else (self.values / self.units).astype(np.float32)

    @property
    def known(self) -> Bool[np.ndarray, "C A"]:
        """Which entries of `matrix` the table gives. The rest are estimates."""
        return ~np.isnan(self.values)

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.schema.columns if self.schema else tuple(Column(name, "number") for name in self.attributes)

    @property
    def kinds(self) -> dict[str, Kind]:
        """Each column's kind: "number", "flag", "words", "text" or "ignored"."""
        return {column.heading: column.kind for column in self.columns}

    @property
    def origins(self) -> tuple[Attribute, ...]:
        """For each attribute, its name in plain words, its column and its kind."""
        return tuple(
            Attribute(_plain(name), column.heading, column.kind, word)
            for column in self.columns
            for name, word in zip(column.attributes, column.words or (None,), strict=False)
        )

    @property
    def descriptions(self) -> tuple[str, ...]:
        """Each class's free text, or "". Columns of notes serve only where the table has no other text."""
        texts = [column.heading for column in self.columns if column.kind == "text" and column.heading in self.written]
        texts = [heading for heading in texts if not headings.says(heading, headings.REMARK)] or texts
        rows = ([self.written[heading][i] for heading in texts] for i in range(len(self.names)))
        return tuple(" ".join(plain_text(cell) for cell in row if not is_unknown(tidy(cell))) for row in rows)

    def cell(self, name: str, column: str) -> Cell:
        """A class's cell as it was read: a float, a bool, a tuple of lower-case words, a str, or None for unknown."""
        row = self.names.index(name) if name in self.names else find_class([name], self.names)[0]
        if row is None:
            raise InputError(f"The table has no class {name!r}. {suggest(name, self.names)}")
        if (index := find_heading([column], list(self.kinds))[0]) is None:
            raise InputError(f"The table has no column {column!r}. {suggest(column, self.kinds)}")
        found = self.columns[index]
        if found.kind in ("number", "flag"):
            value = float(self.values[row, self.schema.places[found.heading].start if self.schema else index])
            if np.isnan(value) or (found.kind == "flag" and value == 0.5):
                return None
            return value > 0.5 if found.kind == "flag" else value
        text = self.written[found.heading][row] if found.heading in self.written else ""
        if is_unknown(tidy(text)):
            return None
        return words(tidy(text)) or None if found.kind == "words" else plain_text(text)

    def take(self, rows: Sequence[int]) -> "ClassTable":
        """Some of the classes, on the same scale."""
        written = {heading: [cells[i] for i in rows] for heading, cells in self.written.items()}
        names = tuple(self.names[i] for i in rows)
        return dataclasses.replace(self, names=names, values=self.values[list(rows)], written=written)

    def sorted(self) -> "ClassTable":
        """With classes and columns in the order of their names, so that their order in a file changes nothing."""
        table = self.take(sorted(range(len(self.names)), key=lambda i: name_key(self.names[i])))
        if not self.schema:
            return table
        columns, indices = (
            sorted(self.columns, key=lambda column: name_key(column.heading)),
            range(len(self.attributes)),
        )
        values = table.values[:, [j for column in columns for j in indices[self.schema.places[column.heading]]]]
        schema = Schema.fit(columns, values, self.schema.names_heading)
        return dataclasses.replace(table, attributes=schema.attributes, values=values, schema=schema)

    def merged(self, later: "ClassTable") -> "ClassTable":
        """With the classes of `later`, which `read_table(source, like=self)` gave.

        New classes come last. For one that is here already, the cells that `later` knows replace the old ones.
        The schema stays, so no other class's attributes change.
        """
        found = find_class(later.names, self.names)
        new: dict[str, str] = {}
        for name in (name for name, row in zip(later.names, found, strict=True) if row is None):
            new.setdefault(name_key(name), name)
        names, spare = self.names + tuple(new.values()), {key: i for i, key in enumerate(new, len(self.names))}
        rows = [spare[name_key(name)] if row is None else row for name, row in zip(later.names, found, strict=True)]
        values = np.full((len(names), len(self.attributes)), np.nan, self.values.dtype)
        values[: len(self.names)] = self.values
        if later.attributes:
            values[rows] = np.where(later.known, later.values, values[rows])
        written = {}
        for heading in {**self.written, **later.written}:
            cells = written[heading] = [*self.written.get(heading, ()), *[""] * len(names)][: len(names)]
            for row, cell in zip(rows, later.written.get(heading, ()), strict=False):
                cells[row] = cells[row] if is_unknown(tidy(cell)) else cell
        schema, notes = later.schema or self.schema, self.notes + later.notes
        return dataclasses.replace(self, names=names, values=values, schema=schema, written=written, notes=notes)

    def rows(self) -> list[list[str]]:
        """The table as text, with a header, which reads back as the same cells."""
        header, cells = ["class"], [self.names]
        for index, column in enumerate(self.columns):
            unit = "" if split_unit(column.heading)[1] else column.unit
            header.append(column.heading)
            if column.kind in ("number", "flag"):
                values = self.values[:, self.schema.places[column.heading].start if self.schema else index]
                cells.append(tuple("?" if np.isnan(v) else f"{as_text(v)} {unit}".strip() for v in values.tolist()))
            else:
                cells.append(tuple(self.written.get(column.heading, [""] * len(self.names))))
        return [header, *map(list, zip(*cells, strict=True))]

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What a model keeps besides names and values, for JSON and as arrays. Ignored cells are not kept."""
        if not self.schema:
            return {}, {}
        about, arrays = self.schema.stored()
        written = {key: list(cells) for key, cells in self.written.items() if self.kinds.get(key) in ("words", "text")}
        return about | {"written": written}, arrays

    def restored(self, about: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "ClassTable":
        """With what `stored` gave."""
        if not about:
            return self
        return dataclasses.replace(self, schema=Schema.restore(about, arrays), written=about["written"])


def _plain(name: str) -> str:
    """`has_bill_shape::dagger` becomes "bill shape: dagger"."""
    return " ".join(re.sub("^has_(?=.*::)", "", name).replace("::", ": ").replace("_", " ").split())
