"""From sheets of any shape to a grid that has a class name for each row and a heading for each column."""

import collections
import functools
import statistics
from collections.abc import Iterable, Sequence

from transzero_jax.data.tables import headings as h
from transzero_jax.data.tables.cells import type_of
from transzero_jax.data.tables.grid import SAMPLE, Grid, Hints, checked, matches, usual_type
from transzero_jax.data.tables.header import under_header
from transzero_jax.data.tables.names import find_class, heading_key, name_key
from transzero_jax.data.tables.sheets import Sheet, limit_size
from transzero_jax.errors import InputError, some, suggest

LAYOUTS = ("rows", "columns", "long")


def read_grid(label: str, sheets: Sequence[Sheet], hints: Hints) -> Grid:
    """The table in `sheets`, which come from the file `label`."""
    if hints.layout not in ("", *LAYOUTS):
        raise InputError(f"There is no layout {hints.layout!r}. {suggest(hints.layout, LAYOUTS)}")
    sheet, notes = _choose_sheet(label, sheets, hints)
    grid = under_header(f"{label}, sheet {sheet.title!r}" if len(sheets) > 1 else label, sheet, hints)
    grid.notes[:0] = notes
    if hints.layout in ("", "long") and (long := _long_columns(grid, hints)):
        grid = _pivoted(grid, *long)
    elif hints.layout == "columns" or (not hints.layout and _is_transposed(grid, hints)):
        grid = _transposed(grid)
    if not grid.names:
        _take_names(grid, hints)
    return checked(grid)


def _choose_sheet(label: str, sheets: Sequence[Sheet], hints: Hints) -> tuple[Sheet, list[str]]:
    """The sheet that is asked for, or that alone holds a table, has the hinted names, or is titled as the table."""
    titles = [sheet.title for sheet in sheets]
    if hints.sheet and any(titles):
        if (index := find_class([hints.sheet], titles)[0]) is None:
            raise InputError(f"{label} has no sheet {hints.sheet!r}. {suggest(hints.sheet, titles)}")
        return sheets[index], []
    if len(sheets) < 2:
        return sheets[0] if sheets else Sheet([]), []
    tables = [sheet for sheet in sheets if sum(sum(map(bool, row)) > 1 for row in sheet.rows[:SAMPLE]) > 1]
    left = tables or [max(sheets, key=lambda sheet: len(sheet.rows))]
    left = [sheet for sheet in left if not h.says(sheet.title, h.ASIDE_SHEET)] or left
    for wanted in (hints.columns, hints.classes):
        if wanted and len(left) > 1:
            found = [matches(wanted, {c for row in sheet.rows for c in row if not c[-1:].isdigit()}) for sheet in left]
            left = [sheet for sheet, count in zip(left, found, strict=True) if 2 * count >= max(found)]
    left = [sheet for sheet in left if h.says(sheet.title, h.TABLE_SHEET)] or left
    if len(left) > 1:
        raise InputError(f"{label} has tables on sheets {some(repr(s.title) for s in left)}. Choose one with --sheet.")
    others = some(repr(sheet.title) for sheet in tables if sheet is not left[0])
    return left[0], [f"sheet {left[0].title!r} is read, and not {others}; --sheet chooses another"] if others else []


def _long_columns(grid: Grid, hints: Hints) -> tuple[int, int, int] | None:
    """The columns of classes, traits and values, if the table has a row for each value."""
    traits, values, count = _headed(grid, h.TRAIT), _headed(grid, h.VALUE), len(grid.columns[0])
    if len(grid.columns) == 3 and traits and not values and len(set(grid.columns[traits[0]])) < count:
        values = [max({0, 1, 2} - {traits[0], _class_column(grid, hints, traits[:1])})]
    if traits and values and not matches(hints.columns, [grid.headings[traits[0]]]) and len(grid.columns) > 2:
        names = _class_column(grid, hints, [traits[0], values[0]])
        if hints.layout or hints.columns or len(set(map(name_key, set(grid.columns[names])))) < count:
            return names, traits[0], values[0]
    if len(grid.columns) == 3:
        first, second, third = grid.columns
        crossed = len(set(zip(first, second, strict=True))) == count >= 2 * max(len(set(first)), len(set(second)))
        if hints.layout or matches(hints.columns, second) > matches(hints.columns, grid.headings):
            return 0, 1, 2
        if crossed and not _headed(grid, h.OCCASION) and {usual_type(c[:SAMPLE]) for c in (first, second)} == {"words"}:
            if values or len(set(map(type_of, third[:1000])) - {"unknown"}) > 1:
                return 0, 1, 2
            raise InputError(
                f"{grid.label}: column {grid.headings[1]!r} may name traits, or be one. Give --layout long if each "
                "row is a class, a trait and its value, and --layout rows if not."
            )
    if hints.layout:
        raise InputError(f"{grid.label} is not a long table. Head its columns 'class', 'trait' and 'value'.")
    return None


def _pivoted(grid: Grid, names: int, traits: int, values: int) -> Grid:
    """A long table as a wide one. A trait that a class has twice gives it a second row."""
    unit = next((j for j, heading in enumerate(grid.headings) if h.says(heading, h.UNIT)), None)
    rows: dict[tuple[str, int], dict[str, str]] = {}
    classes: dict[str, str] = {}
    headings: dict[str, str] = {}
    key = functools.cache(lambda name: name_key(name).removesuffix("."))
    repeats: collections.Counter[tuple[str, str]] = collections.Counter()
    for i, (name, trait, value) in enumerate(zip(*(grid.columns[j] for j in (names, traits, values)), strict=True)):
        if not name or not trait:
            raise InputError(f"{grid.label}: row {grid.numbers[i]} lacks its class or its trait. Fill it in.")
        name, trait = classes.setdefault(key(name), name), headings.setdefault(key(trait), trait)
        if unit is not None and type_of(with_unit := f"{value} {grid.columns[unit][i]}") == "number":
            value = with_unit.strip()
        rows.setdefault((name, repeats[name, trait]), {})[trait] = value
        repeats[name, trait] += 1
    limit_size(grid.label, len(rows), len(headings))
    columns = [[row.get(trait, "?" if nth else "") for (_, nth), row in rows.items()] for trait in headings.values()]
    notes = [*grid.notes, "it is a long table, with a row for each value"]
    if others := [repr(name) for j, name in enumerate(grid.headings) if j not in (names, traits, values, unit)]:
        notes.append(f"{some(others)} holds no trait's value, and is left out")
    wide = Grid(grid.label, list(headings.values()), list(columns), decimal=grid.decimal, notes=notes)
    wide.names, wide.names_heading = [name for name, _ in rows], grid.headings[names]
    return wide


def _across(grid: Grid) -> tuple[int, list[int]]:
    """Were the table transposed: the column of its headings, and those of its classes."""
    first = [*_headed(grid, f"class|{h.TRAIT}"), 0][0]
    aside = _headed(grid, "|".join((h.UNIT, h.SUMMARY, h.REMARK, h.DESCRIPTION, h.SOURCE)))
    return first, sorted(set(range(len(grid.columns))) - {first, *aside})


def _is_transposed(grid: Grid, hints: Hints) -> bool:
    """Whether classes run across: the header has their names, or rows hold one type of cell and columns do not."""
    index, kept = _across(grid)
    first, across = grid.columns[index], [grid.headings[j] for j in kept]
    if hints.names or not across:
        return False
    if any(counts := (matches(hints.columns, first), matches(hints.columns, across))):
        return counts[0] > counts[1]
    if in_header := matches(hints.classes, across):
        return in_header > max(matches(hints.classes, column) for column in grid.columns[:5])
    if matches(hints.classes, first):
        return False
    types = [list(map(type_of, grid.columns[j][:SAMPLE])) for j in kept[:SAMPLE]]

    def mixed(lines: Iterable[Sequence[str]]) -> float:
        return statistics.fmean(len(set(line) - {"unknown"}) > 1 for line in lines)

    # One odd row is a fault in a class's row, unless the table has several types without it.
    pure_rows = len(across) > 2 and mixed(zip(*types, strict=True)) < 0.1 and mixed(types) > 0.7
    return h.says(grid.headings[index], h.TRAIT) or (pure_rows and any("flag" in t for t in types))


def _transposed(grid: Grid) -> Grid:
    (first, kept), units = _across(grid), _headed(grid, h.UNIT)
    headings, notes = list(grid.columns[first]), [*grid.notes, "it is transposed, with a column for each class"]
    if others := [repr(name) for j, name in enumerate(grid.headings) if j not in (first, *kept, *units)]:
        notes.append(f"{some(others)} is no class, and is left out")
    if not kept:
        raise InputError(f"{grid.label} has no column of a class. Leave out --layout, or check its separator.")
    wide = Grid(grid.label, headings, list(zip(*(grid.columns[j] for j in kept), strict=True)), notes=notes)
    wide.names, wide.decimal = [grid.headings[j] for j in kept], grid.decimal
    wide.units = dict(zip(headings, grid.columns[units[0]], strict=True)) if units else {}
    return wide


def _class_column(grid: Grid, hints: Hints, but: Sequence[int] = ()) -> int:
    """The column that is asked for, or has the hinted classes, or else looks most like names."""
    if hints.names:
        if (index := find_class([hints.names], grid.headings)[0]) is None:
            raise InputError(f"{grid.label} has no column {hints.names!r}. {suggest(hints.names, grid.headings)}")
        return index
    attributes = set(find_class(hints.columns, grid.headings))
    free = [j for j in range(len(grid.columns)) if j not in but]
    free = [j for j in free if j not in attributes] or free
    keys = {j: heading_key(grid.headings[j]) for j in free}
    types = {j: usual_type(sorted(set(grid.columns[j][:SAMPLE]))) for j in free}
    wordy = {j for j in free if types[j] == "words" or (types[j], keys[j]) == ("flag", "class")}  # classes x and y
    aside = {j for j in free if keys[j] and h.says(keys[j], h.IDENTIFIER, h.SERIAL, h.SOURCE, h.DESCRIPTION, h.REMARK)}
    named = {j: h.CLASS_HEADINGS.index(keys[j]) for j in free if keys[j] in h.CLASS_HEADINGS}
    candidates = [j for j in free if j in wordy or j in named or j in aside or j == free[0]]
    distinct = {j: len(set(grid.columns[j][:5_000]) - {""}) for j in candidates}
    short = {j for j in wordy if sum(len(c.split()) + 9 * ("," in c) for c in grid.columns[j][:5]) < 30}
    most = max((distinct[j] for j in short - aside), default=0)

    def rank(j: int) -> tuple[object, ...]:
        varied = 2 * distinct[j] > most
        return (
            matches(hints.classes, grid.columns[j]),
            bool(keys[j]) and keys[j] == heading_key(hints.usual_names),
            j in named and varied and (j in wordy or distinct[j] > most),
            j in wordy
            and varied
            and not h.says(keys[j], h.DESCRIPTION, h.REMARK, h.SOURCE)
            and (j not in aside or distinct[j] > most),
            j not in aside,
            -named.get(j, len(h.CLASS_HEADINGS)) if j in wordy else -99,
            j in short or j == free[0],
            distinct[j],
        )

    return max(candidates, key=rank)


def _take_names(grid: Grid, hints: Hints) -> None:
    """Takes the class names out of the columns."""
    _join_binomials(grid, hints)
    index = _class_column(grid, hints)
    names = grid.columns[index]
    totals = {name for name in set(names) if name.lower() in h.TOTALS and not matches(hints.classes, [name])}
    if totals and totals != set(names):
        grid.keep_rows([i for i, name in enumerate(names) if name not in totals])
        grid.notes.append(f"{some(map(repr, sorted(totals)))} is a summary, not a class, and is left out")
    grid.names, grid.names_heading = grid.columns.pop(index), grid.headings.pop(index)


def _join_binomials(grid: Grid, hints: Hints) -> None:
    """An epithet such as "major" names no species without its genus."""
    genera, epithets = (_headed(grid, pattern) for pattern in (h.GENUS, h.EPITHET))
    cells = grid.columns[epithets[0]] if genera and epithets else ()
    if cells and all(map(str.islower, cells[:SAMPLE])) and not matches(hints.classes, cells):
        grid.columns[epithets[0]] = list(map(" ".join, zip(grid.columns[genera[0]], cells, strict=True)))


def _headed(grid: Grid, pattern: str) -> list[int]:
    return [j for j, heading in enumerate(grid.headings) if h.says(heading, pattern)]
