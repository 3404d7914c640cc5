"""A folder and a table as runs of format 1 read them, so that a half-finished one goes on with the same data.

Such a run has read them once, so nothing is checked here: its fingerprint tells if they have changed.
"""

import dataclasses
import re
from pathlib import Path
from typing import Any

import numpy as np

from transzero_jax.data.photos import Collection
from transzero_jax.data.photos.listing import list_files
from transzero_jax.data.photos.tfds import read_tfds
from transzero_jax.data.tables import ClassTable
from transzero_jax.data.tables.cells import FLAGS
from transzero_jax.data.tables.names import find_class, name_key
from transzero_jax.data.tables.sheets import Rows, read_sheets
from transzero_jax.errors import InputError

_PHOTO = re.compile(r"\.(jpe?g|jpe|jfif|png|webp|bmp|tiff?|gif|avif|ppm)$", re.IGNORECASE)
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)\s*(%?)")
_CLASS = ("class", "class name", "classname", "classes", "label", "name", "species", "category")
_PROSE = ("note", "remark", "comment", "description", "source")
_SERIAL = ("", "id", "class id", "index", "#", "no", "no.", "nr", "nr.", "row", "unnamed: 0")


def read(data: Any) -> tuple[Collection, ClassTable]:
    if data.root.startswith("tfds:"):
        photos, classes = read_tfds(data.root.removeprefix("tfds:"), digits=True)
    else:
        files = {
            p: file for p, file in list_files(Path(data.root).expanduser()).items() if p[1:] and _PHOTO.search(p[-1])
        }
        photos, classes = list(files.values()), [place[0] for place in files]
    collection = Collection(photos, classes, [False] * len(photos))
    sheets = read_sheets(Path(data.table).expanduser()) if data.table else []
    rows = [row for row in max((sheet.rows for sheet in sheets), key=_count, default=[]) if any(row)]
    if data.class_vectors:
        names = [", ".join(filter(None, row)) for row in rows]
        names = names[1:] if names and name_key(names[0]) in _CLASS else names
        if any(sum(map(bool, row)) > 1 and _count([row]) for row in rows):
            names = list(_table(data.table, rows).names)
        names = list({name_key(name): name for name in reversed(names)}.values())
        names += [
            name for name, i in zip(collection.names, find_class(collection.names, names), strict=True) if i is None
        ]
        return collection, ClassTable.of_names(names).sorted()
    table = _table(data.table, rows).sorted()
    seen = table.values[[row or 0 for row in find_class(collection.names, table.names)]]
    tops = np.abs(seen).max(0)  # only a column far above the table's common scale was scaled
    flags = (np.isin(seen, (0, 1)).all(0) & (tops == 1)).mean() >= 0.1
    common = 1 if flags else np.quantile(tops, 0.75, method="lower") or 1
    return collection, dataclasses.replace(
        table, units=np.where(tops > 3 * common, tops / common, 1).astype(np.float32)
    )


def _number(cell: str) -> float | None:
    if match := _NUMBER.fullmatch(cell.lower().replace("\N{MINUS SIGN}", "-")):
        return float(match[1].replace(",", ".")) / (100 if match[2] else 1)
    return FLAGS.get(cell.lower())


def _count(rows: Rows) -> int:
    return sum(_number(cell) is not None for row in rows for cell in row)


def _table(path: str, rows: Rows) -> ClassTable:
    """Every column but names, serial numbers and notes is a number, and every row under the header is a class."""
    changed = InputError(
        f"{path} is not the table of numbers that this run began with. Give that one, or a new workdir."
    )
    sizes, width = [sum(map(bool, row)) for row in rows], max(map(len, rows), default=0)
    rows = [[*row, *[""] * (width - len(row))] for row in rows]
    wide = [i for i, size in enumerate(sizes) if 2 * size > max(sizes)]
    if not (first := next((n for n, i in enumerate(wide) if n and 2 * _count([rows[i]]) >= sizes[i] - 1 > 0), 0)):
        raise changed
    top = next((i for i in wide[:first] if sizes[i] >= max(sizes[wide[first]] - 1, 3)), wide[first - 1])
    body = [row for row in rows[top + 1 :] if row != rows[top]]
    columns = [list(column) for column in zip(rows[top], *body, strict=True) if any(column)]
    text = [c for c in columns if 2 * (sum(map(bool, c[1:])) - _count([c[1:]])) > len(body)]
    named = [c for key in _CLASS for c in columns if name_key(c[0]) == key]
    names = [*(c for c in named if c in text), *named, *text, columns[0]][0]
    columns = [
        [heading, *cells]
        for heading, *cells in (c for c in columns if c is not names)
        if not (name_key(heading) in _SERIAL and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells))
        and not (name_key(heading).removesuffix("s") in _PROSE and not _count([cells]))
    ]
    columns.sort(key=lambda column: name_key(column[0]))
    values = np.array([list(map(_number, column[1:])) for column in columns], np.float32).T
    if not values.size or np.isnan(values).any():
        raise changed
    return ClassTable(tuple(names[1:]), tuple(column[0] for column in columns), values)
