"""Telling a column's kind from its heading and its cells."""

import collections
import dataclasses
import re
import statistics

from transzero_jax.data.tables import cells as c
from transzero_jax.data.tables import headings as h
from transzero_jax.data.tables.columns import Cells, Column, Kind
from transzero_jax.data.tables.grid import Grid

MAX_WORDS = 1_000
_CITATION = r"^(https?://|www\.)| et al\b|^\(?[^\d,]{2,30}(, | \()(1[7-9]|20)\d\d\)?$"


def writes_no(grid: Grid) -> bool:
    """Whether a table spells out "no" anywhere. Where it does not, an empty cell among yeses is one."""
    starts = ({c.tidy(cell) for cell in set(column[:200])} for column in grid.columns)
    flags = ([c.FLAGS.get(text) for text in texts if not c.is_unknown(text)] for texts in starts)
    return any(0 in values and None not in values for values in flags)


def infer_column(cells: Cells, classes: int, spells_no: bool, kind: Kind | None = None) -> Column:
    """How to read a column of a table that has so many `classes`. A `kind` is the user's choice."""
    known = collections.Counter[str]()
    for cell, count in cells.odd.items():
        if not c.is_unknown(text := c.tidy(cell)):
            known[text] += count
    column = Column(cells.heading, kind or _kind_of_cells(cells, known), reason="--column says so")
    if not kind and (reason := _why_ignored(cells, column.kind, known, classes)):
        return Column(cells.heading, "ignored", reason=reason)
    if column.kind == "ignored":
        return column
    column = dataclasses.replace(column, reason="")
    if column.kind == "number":
        units = _units(known)
        unit = cells.unit or max(sorted(units.keys() - {"", "%"}), key=units.__getitem__, default="")
        return dataclasses.replace(column, unit=unit, dates=bool(kind))
    if column.kind == "flag":
        marks = {text for text in cells.tidied.values() if not c.is_unknown(text)}
        only_yes = all(c.FLAGS.get(mark) for mark in marks) and (marks <= c.TICKS or not spells_no)
        return dataclasses.replace(column, ticks=only_yes and not c.DASHES.isdisjoint(cells.tidied.values()))
    return _of_words(cells, bool(kind)) if column.kind == "words" else column


def _units(known: collections.Counter[str]) -> collections.Counter[str]:
    units = collections.Counter[str]()
    for text, count in known.items():
        if found := c.quantity(text):
            units[found.unit] += count
    return units


def _kind_of_cells(cells: Cells, known: collections.Counter[str]) -> Kind:
    """A few cells that are no numbers do not make a column words: they are faults, and reading names them."""
    if _is_flags(cells, known):
        return "flag"
    dimensions = collections.Counter[str]()
    for unit, count in _units(known).items():
        dimensions[c.dimension(unit)] += count
    numbers = cells.plain + dimensions.pop("", 0) + max(dimensions.values(), default=0)
    numbers += sum(count for text, count in known.items() if c.date(text) or text.startswith("="))
    flags = sum(count for text, count in known.items() if text in c.FLAGS)
    if numbers and 2 * (numbers + flags) > cells.plain + known.total():
        return "number"
    return "text" if h.says(cells.heading, h.DESCRIPTION, h.REMARK) else "words"


def _is_flags(cells: Cells, known: collections.Counter[str]) -> bool:
    if cells.unit or not all(text in c.FLAGS or c.quantity(text) in ((0, ""), (1, "")) for text in known):
        return False
    plain = (cell[0] for cell in re.finditer(".+", cells.text) if cell[0] not in cells.odd) if cells.plain else ()
    if not all(re.fullmatch(r"[01]([.,]0+)?|-9999?(\.0+)?", cell) for cell in plain):
        return False
    letters = [c.FLAGS[text] for text in known if len(text) == 1 and text.isalpha()]
    return len(letters) == len(set(letters))  # x and y are codes


def _why_ignored(cells: Cells, kind: Kind, known: collections.Counter[str], classes: int) -> str:
    """Why a column is no attribute, or "" if it is one."""
    heading, filled = cells.heading, cells.plain + known.total()
    if not filled:
        return "it is empty"
    if kind == "flag" and heading:
        return ""
    if not cells.plain and all(map(c.date, known)):
        if h.says(heading, h.YEAR):
            return "it holds dates"
        return f"it holds dates; if a spreadsheet made them of ranges, give {cells.option('number')}"
    whole = not known and not re.search(r",|\.0*[1-9]|-\d", cells.text)
    numbers = set(map(float, set(cells.distinct) - cells.odd.keys())) if whole else set()
    distinct = (len(numbers) if whole else len(known)) >= 0.9 * min(filled, classes)
    counting = len(numbers) == filled == len(cells.all) >= 10 and min(numbers) <= 1 and max(numbers) <= filled
    labels = whole or kind != "number" or (known and not cells.plain and not cells.unit)
    if counting or (labels and (h.says(heading, h.IDENTIFIER) or (distinct and h.says(heading, h.SERIAL)))):
        return "it holds identifiers"
    if whole and h.says(heading, h.YEAR) and min(numbers) >= 1500 and max(numbers) <= 2100:
        return "it holds years"
    # A "food source" is a trait, unless its cells are keys such as Smith08.
    citation = re.compile(r"\d" if h.says(heading, ".* sources?") else _CITATION)
    if h.says(heading, h.SOURCE) or 2 * sum(n for text, n in known.items() if citation.search(text)) > filled:
        return "it names sources"
    if kind == "words" and distinct and h.says(heading, h.SECOND_NAME):
        return "it holds second names"
    if classes < len(cells.all) and h.says(heading, h.OCCASION) and (kind == "words" or not h.says(heading, "age")):
        return "it tells apart the rows of a class"
    if h.says(heading, "totals?|sum"):
        return "it sums up other columns"
    return ""


def _of_words(cells: Cells, chosen: bool) -> Column:
    """Words that classes share are attributes. Sentences are a description, and what none share are names."""
    lists = {cell: c.words(text) for cell, text in cells.tidied.items()}
    sample = (cells.distinct[i] for i in cells.rows[:2_000].tolist())
    owned = {(name, cell) for name, cell in zip(cells.grid.names, sample, strict=False) if lists[cell]}
    owners = collections.Counter(word for _, word in {(name, word) for name, cell in owned for word in lists[cell]})
    column = Column(cells.heading, "words", words=tuple(sorted(set().union(*lists.values()))))
    if not chosen and owners:
        unshared = sum(count == 1 for count in owners.values()) / owners.total()
        length = statistics.fmean(len(word.split()) + len(word) // 20 for word in owners)
        if unshared > 0.6 and (length >= 4 or (length >= 2.5 and all(len(cell.split()) > 2 for _, cell in owned))):
            return Column(cells.heading, "text")
        named = all(re.search(r"\d|^[A-Z]\w+ [a-z]+$", cell) for _, cell in owned)
        if unshared > 0.9 and len(owned) >= (3 if named else 10):
            return Column(cells.heading, "ignored", reason="classes share none of its words, as with names")
    if len(column.words) > MAX_WORDS:
        return Column(cells.heading, "ignored", reason=f"it has over {MAX_WORDS:,} different words")
    return column if column.words else Column(cells.heading, "ignored", reason="it is empty")
