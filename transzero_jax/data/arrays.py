"""A task made of arrays that are in memory already."""

import dataclasses
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from transzero_jax.data.tables.table import ClassTable
from transzero_jax.data.task import NO_PHOTOS, Indices, Split, Task
from transzero_jax.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class Row:
    """One row of an array, as a photo."""

    array: np.ndarray
    index: int

    def read_bytes(self) -> bytes:
        Image.fromarray(self.array[self.index]).save(file := io.BytesIO(), "BMP")
        return file.getvalue()

    def __repr__(self) -> str:
        return f"row {self.index}"


def task_from_arrays(
    inputs: Any,
    labels: Any,
    class_attributes: Any,
    train: Any,
    test: Any = None,
    *,
    attribute_vectors: Any = None,
    class_names: Sequence[str] | None = None,
    attribute_names: Sequence[str] | None = None,
) -> Task:
    """A task for `train_and_evaluate`.

    Args:
        inputs: uint8 photos [N,H,W,3]; or features, which need no backbone: regions [N,H,W,F], pooled
            vectors [N,F], or a pair of both.
        labels: [N], rows of `class_attributes` [C,A].
        train, test: indices or masks. Classes with no training photo are the unseen ones.
        attribute_vectors: [A,V]. Without them, `attribute_names` are encoded, or else each attribute is one-hot.

    Example:
        task = task_from_arrays(features, labels, class_attributes, train=labels < 150, test=labels >= 150)
    """
    parts = [np.asarray(x) for x in (inputs if isinstance(inputs, tuple) else (inputs,))]
    labels, values = np.asarray(labels), np.asarray(class_attributes, np.float32)
    if values.ndim != 2 or not np.isfinite(values).all():
        raise InputError(f"class_attributes has shape {values.shape}. Give finite numbers, [classes, attributes].")
    if labels.ndim != 1 or labels.dtype.kind not in "iu" or not np.isin(labels, np.arange(len(values))).all():
        raise InputError(f"The labels must be one row of whole numbers from 0 to {len(values) - 1}.")
    if any(x.ndim not in (2, 4) or len(x) != len(labels) or not np.isfinite(x).all() for x in parts):
        raise InputError(
            f"inputs has shape {parts[0].shape}. Give finite [N,H,W,F] or [N,F], for {len(labels)} labels."
        )
    names = tuple(class_names or (f"class {i}" for i in range(len(values))))
    attributes = tuple(attribute_names or (f"attribute {i}" for i in range(values.shape[1])))
    if attribute_vectors is None and not attribute_names:
        attribute_vectors = np.eye(len(attributes))
    vectors = None if attribute_vectors is None else np.asarray(attribute_vectors, np.float32)
    if (len(names), len(attributes)) != values.shape or (vectors is not None and len(vectors) != len(attributes)):
        raise InputError(f"class_attributes has shape {values.shape}. Give as many names and vectors.")

    features = None
    if parts[0].dtype != np.uint8:
        parts = [x if x.dtype == np.float16 else x.astype(np.float32, copy=False) for x in parts]
        pooled = parts[-1] if parts[-1].ndim == 2 else parts[0].mean((1, 2), np.float32)
        features = parts[0] if parts[0].ndim == 4 else None, pooled
    labels, train, test = labels.astype(int), _indices(train, len(labels)), _indices(test, len(labels))
    seen = np.isin(labels[test], labels[train])
    split = Split(train, test[seen], test[~seen], np.arange(len(values)))
    photos, table = [Row(parts[0], i) for i in range(len(labels))], ClassTable(names, attributes, values)
    task = Task("arrays", photos, labels, table, split, features=features, attribute_vectors=vectors)
    task.check("task_from_arrays")
    return task


def _indices(given: Any, count: int) -> Indices:
    try:
        return NO_PHOTOS if given is None else np.arange(count)[np.asarray(given)]
    except IndexError as error:
        raise InputError(f"train and test must be indices or masks of the {count} inputs ({error}).") from error
