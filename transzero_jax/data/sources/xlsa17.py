"""The layout of Xian et al.'s benchmark: `att_splits.mat` and `res101.mat` in one folder."""

import dataclasses
import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from transzero_jax.data.sources.matlab import read_mat
from transzero_jax.data.tables.sheets import read_list
from transzero_jax.data.tables.table import ClassTable
from transzero_jax.data.task import NO_PHOTOS, Indices, Split, Task, by_class
from transzero_jax.errors import InputError

_LISTS = ("trainval_loc", "test_seen_loc", "test_unseen_loc", "train_loc", "val_loc")


def read_xlsa17(name: str, splits: Path, folders: Sequence[Path], features_only: bool = False) -> Task:
    """Reads the folder `splits`. The photos are in one of `folders`, unless the stored features stand for them."""
    source, index = splits / "att_splits.mat", splits / "res101.mat"
    meta = _read(source, ("att", "trainval_loc", "test_unseen_loc"), ("allclasses_names", *_LISTS))
    listing = _read(index, ("labels", "features" if features_only else "image_files"), ("image_files",))
    names = [str(name) for name in meta.get("allclasses_names", np.zeros(0)).ravel()]
    labels = _indices(index, "labels", listing["labels"], len(names) or max(meta["att"].shape))
    values = _rows(source, "att", meta["att"], len(names) or labels.max() + 1, "classes")
    files = [re.split(r"[/\\]+", file) for file in listing.get("image_files", np.zeros(0)).astype(str).tolist()]
    if (files or not features_only) and len(files) != len(labels):
        raise InputError(f"{index} has {len(labels)} labels for {len(files)} image_files. Give one for each.")

    lists = {key: _indices(source, key, meta[key], len(labels)) for key in _LISTS if key in meta and meta[key].size}
    train, validation, release = lists["trainval_loc"], None, None
    if "train_loc" in lists and "val_loc" in lists:  # in the first release, these two hold test photos
        kept, held = (np.intersect1d(lists[key], train) for key in ("train_loc", "val_loc"))
        validation = (kept, held) if len(kept) and len(held) else None
        leaky = len(kept) + len(held) < len(lists["train_loc"]) + len(lists["val_loc"])
        release = "xlsa17, first release" if leaky else "xlsa17, with the lists of version 2.0"
    split = Split(train, lists.get("test_seen_loc", NO_PHOTOS), lists["test_unseen_loc"], np.arange(len(values)))
    attributes = tuple(f"attribute {i + 1}" for i in range(values.shape[1]))
    table = ClassTable(tuple(names or _folder_names(files, labels, len(values))), attributes, values)
    if features_only:
        photos = [Path(*file[-2:]) for file in files] or [Path(f"photo {i + 1}") for i in range(len(labels))]
        features = _rows(index, "features", listing["features"], len(labels), "labels")
        task = Task(name, photos, labels, table, split, validation, release, features=(None, features))
    else:
        keypoints = folders[0].parent if (folders[0].parent / "parts/part_locs.txt").is_file() else None
        task = Task(name, _locate(index, files, folders), labels, table, split, validation, release, keypoints)
    task.check(source)
    return task


def read_attribute_names(path: Path) -> list[str]:
    """From a list, or from a MATLAB file as SUN has them."""
    if path.suffix == ".mat":
        return list(map(str, read_mat(path, ["attributes"]).get("attributes", ())))
    return read_list(path)


def with_attribute_names(task: Task, path: Path) -> Task:
    if len(names := read_attribute_names(path)) != len(task.table.attributes):
        raise InputError(
            f"{path} names {len(names)} attributes, but att_splits.mat has {len(task.table.attributes)}. "
            "Use the list that belongs to this data set."
        )
    return dataclasses.replace(task, table=dataclasses.replace(task.table, attributes=tuple(names)))


def _read(path: Path, needed: Sequence[str], optional: Sequence[str]) -> Mapping[str, np.ndarray]:
    content = read_mat(path, list({*needed, *optional}))
    fixes = {
        "features": "Name a backbone to use the photos, or give a file that has them.",
        "image_files": "Add the photos' paths, or use its features with backbone.name=none.",
    }
    for key in needed:
        if key not in content or not content[key].size:
            raise InputError(f"{path} has no {key}. {fixes.get(key, 'Add it, as in the xlsa17 files.')}")
    return content


def _indices(path: Path, key: str, values: np.ndarray, count: int) -> Indices:
    """MATLAB's numbers from 1, or a mask, as indices from 0."""
    values = values.ravel()
    if values.dtype.kind not in "biuf" or (values != np.round(values)).any():
        raise InputError(f"{path}: {key} must hold whole numbers from 1 to {count}. Save it so.")
    if key != "labels" and len(values) == count > 2 and np.isin(values, (0, 1)).all():
        return np.flatnonzero(values)
    if values.min() == 0:
        which = "the labels" if key == "labels" else "every list that ends in _loc"
        raise InputError(
            f"{path}: {key} counts from 0, and this layout counts from 1, as MATLAB does. Add 1 to {which}."
        )
    if values.min() < 0 or values.max() > count:
        raise InputError(
            f"{path}: {key} runs from {values.min():.0f} to {values.max():.0f}, and must lie in 1 to {count}. "
            "Check that att_splits.mat and res101.mat belong together."
        )
    return values.astype(int) - 1


def _rows(path: Path, key: str, matrix: np.ndarray, count: int, things: str) -> Float[np.ndarray, "count width"]:
    """The layout has a column for each thing. Python's habit is a row for each."""
    if matrix.ndim != 2 or count not in matrix.shape or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{path}: {key} has shape {matrix.shape}. Give a column of numbers for each of the {count} {things}."
        )
    if not np.isfinite(matrix).all():
        raise InputError(f"{path}: {key} has values that are not finite. Replace them with numbers.")
    return np.ascontiguousarray(matrix.T if matrix.shape[1] == count else matrix, np.float32)


def _folder_names(files: Sequence[Sequence[str]], labels: Indices, count: int) -> list[str]:
    """The classes' folders, where each has its own; or else numbers."""
    names = (
        ["".join(files[photos[0]][-2:-1]) for photos in by_class(np.arange(len(files)), labels).values()]
        if files
        else []
    )
    return names if len(set(names) - {""}) == count else [f"class {i + 1}" for i in range(count)]


def _locate(index: Path, files: Sequence[Sequence[str]], folders: Sequence[Path]) -> list[Path]:
    """The listed paths are those of the machine that made the splits, so only their ends count."""
    if len(folders) == 1:
        below = ["/".join(["", *file]).rpartition(f"/{folders[0].name}/") for file in files]
        if all(found for _, found, _ in below):
            return [folders[0] / end for _, _, end in below]
    bases = [*folders, *(inner for depth in ("*/", "*/*/") for inner in sorted(folders[0].glob(depth)))]
    examples = {tuple(file[:-1]): file[-1] for file in reversed(files)}

    @functools.cache
    def here(parts: tuple[str, ...]) -> Path:
        ends = ["/".join(filter(None, parts[start:])) for start in range(len(parts) + 1)]
        for folder in [*(f"{base}/{end}" for end in ends for base in bases), "/".join(parts)]:
            if os.path.isfile(f"{folder}/{examples[parts]}"):
                return Path(folder)
        raise InputError(
            f"{index} lists {'/'.join([*parts[-2:], examples[parts]])}, which is not under {folders[0]}. "
            "Put the photos there, or use the stored features with backbone.name=none."
        )

    return [here(tuple(file[:-1])) / file[-1] for file in files]
