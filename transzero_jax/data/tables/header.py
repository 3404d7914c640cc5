"""Finding the table in a sheet: its header, what lies above and below that, and where its rows end."""

import itertools
import re
from collections.abc import Sequence

from transzero_jax.data.tables import headings as h
from transzero_jax.data.tables.cells import is_unknown, tidy, type_of
from transzero_jax.data.tables.grid import SAMPLE, Grid, Hints, matches, usual_type
from transzero_jax.data.tables.names import heading_key
from transzero_jax.data.tables.sheets import Rows, Sheet
from transzero_jax.errors import InputError


def under_header(label: str, sheet: Sheet, hints: Hints) -> Grid:
    """The columns under the header, which may have titles and groups above it and units below it."""
    filled = {i: row for i, row in enumerate(sheet.rows, 1) if any(row) and not _is_rule(row)}
    no_table = InputError(f"{label} holds no table. Give a header, and a row for each class.")
    if not filled:
        raise no_table
    if names := _bare_names(list(filled.values())):
        start = int(heading_key(names[0]) in h.CLASS_HEADINGS)
        if not names[start:]:
            raise no_table
        return Grid(label, ["class"], [names[start:]], list(filled)[start:])
    numbers, rows = list(filled), list(filled.values())
    top, corner = _corner(rows[:SAMPLE])
    if {len(row) - 1 for row in rows[top + 1 :]} == {len(rows[top])} and all(row[-1] for row in rows[top + 1 :]):
        rows[top] = ("", *rows[top])  # R leaves out the heading of its row names
    width = max(map(len, rows[top:]))
    rows = [(tuple(row) + ("",) * (width - len(row)))[:width] for row in rows]

    blank: Sequence[str] = [""] * width
    groups, header, units, start = blank, rows[top], blank, top + 1
    if top and numbers[top - 1] + 1 == numbers[top] and _is_groups(rows[top - 1], header, corner):
        groups = rows[top - 1]
    if _is_second_header(header, rows[start : start + SAMPLE], corner):
        named = [cell for j, cell in enumerate(header) if j > corner and (cell or rows[start][j])]
        if len(set(named) - {""}) < len(named) or heading_key(rows[start][corner]) in h.CLASS_HEADINGS:
            groups, header = header, rows[start]
        else:
            units = rows[start]
        start += 1
    if _is_values(header, rows[start : start + SAMPLE], hints):
        raise InputError(f"{label} has values in row {numbers[top]}, and no header. Add a row of column names.")
    body = [i for i in range(start, len(rows)) if rows[i] != header]
    notes = _drop_footer(body, rows, numbers, hints)
    if not body:
        raise no_table
    headings, columns = _grouped(groups, header, corner), list(zip(*(rows[i] for i in body), strict=True))
    used = [j for j in range(width) if header[j] or groups[j] or any(columns[j])]
    grid = Grid(label, [headings[j] for j in used], [columns[j] for j in used], [numbers[i] for i in body])
    grid.decimal, grid.notes = sheet.decimal, notes
    grid.units = {heading: unit for heading, unit in zip(headings, units, strict=True) if unit}
    return grid


def _is_rule(row: Sequence[str]) -> bool:
    """Whether a row is a comment, a code fence, or the line under a Markdown header."""
    start = row[0] or "".join(row[1:2])
    if start.startswith(("```", "# ", "sep=")):
        return not any(row[1:]) or start.startswith("# ") and not any(map(str.isdigit, row[1:]))
    return start.startswith(("---", ":--")) and not "".join(row).strip("-:")


def _bare_names(rows: Rows) -> list[str]:
    """The names in a plain list, which may be numbered, and a few of which may have a comma. Empty for a table."""
    if all(len(row) == 2 and row[0] == str(i) and type_of(row[1]) == "words" for i, row in enumerate(rows, 1)):
        return [row[1] for row in rows]
    lists = [row for row in rows[:SAMPLE] if sum(map(bool, row)) > 1]
    if 2 * len(lists) >= len(rows[:SAMPLE]) or any(type_of(c) in ("number", "flag") for row in lists for c in row):
        return []
    return [", ".join(filter(None, row)) for row in rows]


def _corner(rows: Rows) -> tuple[int, int]:
    """The table's first row and column. Its header is about as full as any row, though its corner may be empty."""
    sizes = [sum(map(bool, row)) for row in rows]
    left = min(list(map(bool, row)).index(True) for row, size in zip(rows, sizes, strict=True) if size > 1)
    full = (
        size >= 0.8 * max(sizes) or (size == max(sizes) - 1 and (size > 2 or not any(row[: left + 1])))
        for row, size in zip(rows, sizes, strict=True)
    )
    return list(full).index(True), left


def _is_groups(row: Sequence[str], header: Sequence[str], corner: int) -> bool:
    """Whether the row above the header names groups of columns. A title or a note starts above the class names."""
    return any(row[corner + 1 :]) and (not row[corner] or not header[corner] or row[corner] == header[corner])


def _is_second_header(header: Sequence[str], below: Rows, corner: int) -> bool:
    """Whether the first row `below` the header holds units or further headings."""
    if len(below) < 2:
        return False
    row, first = below[0], below[0][corner]
    if heading_key(first) in h.CLASS_HEADINGS and row != header:
        return not any(type_of(cell) == "number" for cell in row)
    typed = [j for j in range(len(row))[: corner + SAMPLE] if usual_type(r[j] for r in below[1:]) in ("number", "flag")]
    labels = [row[j] for j in typed if tidy(row[j]) == "y/n" or type_of(row[j]) != "unknown"]
    nameless = any(
        is_unknown(tidy(cell)) or h.says(cell, h.UNIT, "text|string") or cell == above
        for j, (cell, above) in enumerate(zip(row, header, strict=True))
        if j == corner or heading_key(above) in h.CLASS_HEADINGS
    )
    unit_like = [type_of(cell) != "number" or bool(re.fullmatch(r"[01] ?[-–] ?\d+", cell)) for cell in labels]
    return nameless and bool(labels) and all(unit_like) and any(type_of(cell) != "flag" for cell in labels)


def _is_values(header: Sequence[str], below: Rows, hints: Hints) -> bool:
    """Whether what stands in the header's place is a class's row. Headings may count up, as 1, 2, 3 do."""
    cells = [cell for cell in header if cell][:SAMPLE]
    if any(heading_key(cell) in h.CLASS_HEADINGS for cell in cells) or matches(hints.columns, cells):
        return False
    values = [cell for cell in cells if type_of(cell) == "number" or (len(cell) > 1 and type_of(cell) == "flag")]
    counting = all(map(str.isdecimal, values)) and {int(b) - int(a) for a, b in itertools.pairwise(values)} == {1}
    repeated = sum(any(row[j] == cell for row in below) for j, cell in enumerate(header) if cell)
    return len(cells) > 1 and 2 * max(0 if counting else len(values), repeated - (header in below) * repeated) >= len(
        cells
    )


def _drop_footer(body: list[int], rows: Rows, numbers: list[int], hints: Hints) -> list[str]:
    """Takes totals and footnotes off the end of `body`, and says which."""
    notes: list[str] = []
    while len(body) > 1:
        cells = [cell for cell in rows[body[-1]] if cell]
        apart = numbers[body[-1]] > numbers[body[-2]] + 1 and sum(map(bool, rows[body[-2]])) > 1
        prose = len(cells[0].split()) > 6 or re.match(r"[*†]|(sources?|notes?)\b|.*: ", cells[0], re.IGNORECASE)
        footnote = len(cells) == 1 < sum(map(bool, rows[body[0]])) and (prose or (apart and " " in cells[0]))
        label = next((cell for cell in cells if type_of(cell) == "words"), "")
        summary = h.says(label, h.SUMMARY) and not any(type_of(c) in ("words", "flag") for c in cells if c != label)
        if not (footnote or summary) or matches(hints.classes, [label]):
            break
        what = "a footnote" if footnote else "a summary"
        notes.insert(0, f"row {numbers[body.pop()]} ({label[:40]!r}) is {what}, not a class, and is left out")
    return notes


def _grouped(groups: Sequence[str], header: Sequence[str], corner: int) -> list[str]:
    """Headings such as "colour: red". A group reaches from its name to the next one's."""
    headings, group = [], ""
    for j, (above, own) in enumerate(zip(groups, header, strict=True)):
        alone = j <= corner or not own or above == own or heading_key(own) in h.CLASS_HEADINGS
        group = "" if j <= corner or above == own else above or group
        headings.append(" ".join((own or above if alone or not group else f"{group}: {own}").split("\n")))
    return headings
