"""One's own photos, beside a table of classes."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from transzero_jax.data.images import Photo, check_photos
from transzero_jax.data.photos import Collection, photos_in, read_collection
from transzero_jax.data.photos.copies import cached_originals, find_originals
from transzero_jax.data.sources import format1, register_source
from transzero_jax.data.tables import ClassTable, read_table
from transzero_jax.data.tables.names import find_class
from transzero_jax.data.task import Indices, Split, Task
from transzero_jax.errors import InputError, some, suggest


@register_source("folder", title="{root}")
def read_folder(data: Any) -> Task:
    """Classes with training photos are the seen ones. A test part is scored, and all other photos are for training."""
    if data.reading == 1:
        task = folder_task(data.root, *format1.read(data), data.table)
    else:
        collection = read_collection(data.root)
        table = own_classes(data, collection.names).sorted()
        task = with_copies(folder_task(data.root, collection, table, data.table), data.cache)
    seen = task.table.take(np.unique(task.labels[task.split.train]).tolist())
    fixed = ~(np.fmax.reduce(seen.values) > np.fmin.reduce(seen.values))
    if len(fixed) and fixed.all() and len(seen.names) > 1:
        raise InputError(f"{data.table}: the classes with photos all have the same attributes. Add some that differ.")
    if fixed.any():
        names = some(repr(name) for name, same in zip(seen.attributes, fixed, strict=True) if same)
        note = f"{names} never varies among the classes with photos, so it cannot be learnt"
        task = dataclasses.replace(task, notes=(*task.notes, note))
    return _with_unlabelled(task, data.unlabelled) if data.unlabelled else task


def own_classes(data: Any, folders: Sequence[str]) -> ClassTable:
    """The table `data.table`. One without attributes need not list the classes that have photos, the `folders`."""
    table = ClassTable.of_names([])
    if data.table:
        table = read_table(data.table, columns=data.columns, sheet=data.sheet, layout=data.layout, classes=folders)
    if table.attributes and not data.class_vectors:
        return table
    table = ClassTable.of_names(table.names) if table.attributes else table
    return table.merged(ClassTable.of_names(folders))


def label_photos(root: str, names: Sequence[str], table_name: object) -> tuple[list[Photo], Indices]:
    """The photos to score under `root`, which are its test part if it has one, and their classes among `names`."""
    collection = read_collection(root, names)
    for note in collection.notes:
        logging.getLogger(__name__).warning("%s: %s.", root, note)
    task = folder_task(root, collection, ClassTable.of_names(names), table_name)
    chosen = np.sort(task.split.test) if len(task.split.test) else task.split.train
    check_photos(photos := [task.photos[i] for i in chosen])
    return photos, task.labels[chosen]


def folder_task(root: str, collection: Collection, table: ClassTable, table_name: object) -> Task:
    """The training photos come first, each part in the order of the table's classes."""
    rows = dict(zip(collection.names, find_class(collection.names, table.names), strict=True))
    if unknown := [name for name, row in rows.items() if row is None]:
        free = [name for row, name in enumerate(table.names) if row not in set(rows.values())]
        raise InputError(
            f"{table_name} has no row for {some(map(repr, unknown))}, which {root} has photos of. "
            f"Add the row, or make the names agree. {suggest(unknown[0], free or table.names)}"
        )
    for name, row in zip(collection.barren, find_class(list(collection.barren), table.names), strict=True):
        if row is not None:
            files = some(collection.barren[name], 3)
            raise InputError(f"{root}: the folder {name!r} has no photos, only {files}. Save them as JPEG or PNG.")
    labels, tested = np.array([rows[name] for name in collection.classes]), np.array(collection.tested)
    order = np.lexsort((labels, tested))
    labels, tested = labels[order], tested[order]
    seen = np.isin(labels, labels[~tested])
    split = Split(*map(np.flatnonzero, (~tested, tested & seen, ~seen)), np.arange(len(table.names)))  # type: ignore[call-arg]
    return Task(root, [collection.photos[i] for i in order], labels, table, split, notes=tuple(collection.notes))


def with_copies(task: Task, cache: bool = False) -> Task:
    """Marks the copies among the photos, and takes the copies of training photos out of the test part."""
    originals, split = (cached_originals if cache else find_originals)(task.photos, task.labels), task.split
    copies = np.flatnonzero(originals != np.arange(len(originals)))
    leaked = split.test[np.isin(originals[split.test], split.train)]
    found = {
        "filed under two classes": copies[task.labels[copies] != task.labels[originals[copies]]],
        "copies of training photos, left out of the test": leaked,
        "copies or near copies, which validation keeps together": np.intersect1d(copies, split.train),
    }

    def pair(copy: int) -> str:
        return " = ".join(
            os.path.relpath(str(task.photos[i]), Path(task.name).expanduser()) for i in (copy, originals[copy])
        )

    notes = [
        f"{what}: {some(map(pair, which), 20 if 'two' in what else 3)}" for what, which in found.items() if len(which)
    ]
    seen, unseen = (np.setdiff1d(part, leaked) for part in (split.test_seen, split.test_unseen))
    split = dataclasses.replace(split, test_seen=seen, test_unseen=unseen)
    return dataclasses.replace(task, split=split, originals=originals, notes=(*task.notes, *notes))


def _with_unlabelled(task: Task, folder: str) -> Task:
    """Adds photos of the unseen classes, whose label is -1."""
    path = Path(folder).expanduser()
    if not path.exists() or not (photos := photos_in(path)):
        raise InputError(f"{folder} has no photos. Give a folder of unlabelled photos of the new classes.")
    if task.seen(task.split).all():
        raise InputError(f"Every class has photos, so none is left for those in {folder}. List the new classes too.")
    split = dataclasses.replace(task.split, extra=len(task.photos) + np.arange(len(photos)))
    labels = np.append(task.labels, [-1] * len(photos))
    return dataclasses.replace(task, photos=[*task.photos, *photos], labels=labels, split=split)
