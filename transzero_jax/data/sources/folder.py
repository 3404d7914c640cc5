"""One's own photos: a folder for each class, or a TFDS data set, beside a table of attributes."""

import dataclasses
import glob
import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from transzero_jax.data.images import Photo
from transzero_jax.data.tables.table import ClassTable, column_units, find_class
from transzero_jax.data.task import NO_PHOTOS, Split, Task
from transzero_jax.errors import InputError, some, suggest

log = logging.getLogger(__name__)
# HEIC is listed so that such photos are reported, not passed over.
_SUFFIXES = re.compile(r".*\.(jpe?g|jpe|jfif|png|webp|bmp|tiff?|gif|avif|ppm|heic)", re.IGNORECASE | re.DOTALL)


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _is_photo(name: str) -> bool:
    return not _hidden(name) and bool(_SUFFIXES.fullmatch(name))


def photos_in(folder: Path) -> list[Path]:
    """The photos at any depth, in sorted order."""
    photos, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not _hidden(name))
        photos += [Path(parent, name) for name in sorted(files) if _is_photo(name)]
    return photos


def expand(name: str | os.PathLike[str]) -> list[Path]:
    """The photos that a file, a folder or a glob stands for. One that finds none stands for itself."""
    path = Path(name).expanduser()
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
    found = (photos_in(match) if match.is_dir() else [match] * _is_photo(match.name) for match in matches)
    return list(dict.fromkeys(photo for photos in found for photo in photos)) or [path]


def read_groups(root: str) -> dict[str, Sequence[Photo]]:
    """Each class's photos, under the name that the source gives the class."""
    if root.startswith("tfds:"):
        from transzero_jax.data.sources.tfds import read_tfds

        return read_tfds(root.removeprefix("tfds:"))
    folder = Path(root).expanduser()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds a folder of photos for each class.")
    entries = sorted(entry for entry in folder.iterdir() if not _hidden(entry.name))
    groups: dict[str, Sequence[Photo]] = {e.name: photos for e in entries if e.is_dir() and (photos := photos_in(e))}
    if not groups:
        raise InputError(f"{folder} has no folders of photos. Put each class's photos in a folder of its name.")
    if loose := [entry.name for entry in entries if entry.is_file() and _is_photo(entry.name)]:
        log.warning("%s: %s lie in no class's folder, and are left out.", folder, some(loose))
    return groups


def label_photos(root: str, names: Sequence[str], table_name: object) -> tuple[list[Photo], np.ndarray]:
    """The photos under `root`, and the position of each one's class among `names`."""
    groups = read_groups(root)
    rows = dict(zip(groups, find_class(list(groups), names), strict=True))
    if unknown := [name for name, row in rows.items() if row is None]:
        raise InputError(
            f"{table_name} has no row for {some(map(repr, unknown))}, which {root} has photos of. "
            f"Add the row, or rename the folder. {suggest(unknown[0], names)}"
        )
    ordered = sorted(groups, key=lambda name: rows[name] or 0)
    labels = np.repeat([rows[name] or 0 for name in ordered], [len(groups[name]) for name in ordered])
    return [photo for name in ordered for photo in groups[name]], labels


def read_folder(root: str, table: ClassTable, table_path: str) -> Task:
    """Classes with photos are the seen ones, and all photos are for training."""
    photos, labels = label_photos(root, table.names, table_path)
    if table.attributes:
        _warn(table, np.unique(labels), table_path)
        table = dataclasses.replace(table, units=column_units(table.values[np.unique(labels)]))
    split = Split(np.arange(len(photos)), NO_PHOTOS, NO_PHOTOS, np.arange(len(table.names)))
    return Task(root, photos, labels, table, split)


def with_unlabelled(task: Task, folder: str) -> Task:
    """Adds photos of the unseen classes, whose label is -1."""
    if not (photos := photos_in(Path(folder).expanduser())):
        raise InputError(f"{folder} has no photos. Give a folder of unlabelled photos of the new classes.")
    if task.seen(task.split).all():
        raise InputError(f"Every class has photos, so none is left for those in {folder}. List the new classes too.")
    split = dataclasses.replace(task.split, extra=len(task.photos) + np.arange(len(photos)))
    labels = np.append(task.labels, [-1] * len(photos))
    return dataclasses.replace(task, photos=[*task.photos, *photos], labels=labels, split=split)


def _warn(table: ClassTable, seen: Iterable[int], path: str) -> None:
    twins: dict[bytes, list[str]] = {}
    directions = table.values / np.abs(table.values).max(1, keepdims=True).clip(1e-30) + 0.0
    for name, row in zip(table.names, directions, strict=True):
        twins.setdefault(row.round(6).tobytes(), []).append(repr(name))
    for names in twins.values():
        if len(names) > 1:
            log.warning("%s: %s have the same attributes, so they cannot be told apart.", path, some(names))
    fixed = np.ptp(table.values[list(seen)], axis=0) == 0
    if fixed.all():
        raise InputError(
            f"{path}: the classes with photos all have the same attributes. Add some that tell them apart."
        )
    if fixed.any():
        names = [repr(name) for name in np.array(table.attributes)[fixed].tolist()]
        log.warning("%s: %s never varies among the classes with photos, so it cannot be learnt.", path, some(names))
