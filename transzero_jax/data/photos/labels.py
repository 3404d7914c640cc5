"""A list that gives each photo's class, such as labels.csv."""

import collections
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from transzero_jax.data.images import Photo, read_bytes
from transzero_jax.data.photos.listing import Place
from transzero_jax.data.tables.headings import CLASS_HEADINGS, says
from transzero_jax.data.tables.names import heading_key, name_key
from transzero_jax.data.tables.sheets import parse_sheets
from transzero_jax.errors import InputError, some

LIST_NAME = re.compile(r"(.*(labels?|metadata|annotations?)|train|val|valid|test)\.(csv|tsv|xlsx?|ods)", re.IGNORECASE)
_SPLIT = r"split|set|subset|partition|usage|data ?set"


def read_labels(file: Photo, folder: Place, places: Sequence[Place]) -> dict[Place, tuple[str, str]]:
    """The class and the split that `file`, which lies in `folder`, gives each photo. Empty if it lists no photos.

    A photo is named by the end of its path, with its suffix or without, in any letter case.
    """
    index = collections.defaultdict(list)
    for place in (place for place in places if place[: len(folder)] == folder):
        for end in {*_ends(place), *_ends((*place[:-1], PurePosixPath(place[-1]).stem))}:
            index[end].append(place)

    def find(cell: str) -> list[Place]:
        return next((index[end] for end in _ends(re.split(r"[/\\]", cell)) if end in index), [])

    rows = [row for sheet in parse_sheets(file, read_bytes(file))[:1] for row in sheet.rows if any(row)]
    width = max(map(len, rows), default=0)
    rows = [[*row, *[""] * (width - len(row))] for row in rows]
    # Of columns that name as many photos, a serial number is the shorter.
    found = [(len({r[j] for r in rows[:200] if find(r[j])}), len(rows[-1][j]), j) for j in range(width)]
    if width < 2 or not max(found)[0]:
        return {}
    files = max(found)[-1]
    top = next(i for i, row in enumerate(rows) if find(row[files]) or sum(map(bool, row)) > 1)
    headless = bool(find(rows[top][files]))
    keys, rows = [""] * width if headless else list(map(heading_key, rows[top])), rows[top + (not headless) :]
    split = next((j for j, key in enumerate(keys) if says(key, _SPLIT)), None)
    others = [j for j in range(width) if j not in (files, split) and any(row[j] for row in rows)]
    named = [j for heading in CLASS_HEADINGS for j in others if keys[j] == heading]
    if not named and len(others) != 1:
        raise InputError(f"{file} has no column that is plainly the photos' class. Head that column 'class'.")
    classes = min(named or others, key=lambda j: rows[0][j].isdecimal())

    labels: dict[Place, tuple[str, str]] = {}
    if missing := [repr(row[files]) for row in rows if row[files] and not find(row[files])]:
        raise InputError(f"{file} lists photos that are not there: {some(missing, 20)}. Add them, or fix those rows.")
    for row in (row for row in rows if row[files] and row[classes]):
        place, *more = find(row[files])
        if more:
            raise InputError(f"{file}: {row[files]!r} may be {some(map('/'.join, [place, *more]))}. Give its path.")
        earlier, _ = labels.setdefault(place, (row[classes], "" if split is None else row[split]))
        if name_key(earlier) != name_key(row[classes]):
            raise InputError(f"{file} gives {row[files]!r} two classes, {earlier!r} and {row[classes]!r}. Choose one.")
    return labels


def _ends(parts: Sequence[str]) -> list[str]:
    """The ends of a path, from the longest."""
    keys = [name_key(part.replace("_", "\0")) for part in parts]
    return ["/".join(keys[start:]) for start in range(len(keys))]
