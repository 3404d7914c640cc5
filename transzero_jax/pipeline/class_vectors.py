"""Vectors of class names in place of attributes (Tables II and VII)."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from transzero_jax.backbones import text
from transzero_jax.backbones.vectors import is_file_of_vectors, is_npy, name_vectors, unit
from transzero_jax.data.tables import ClassTable, Space, find_class, read_table
from transzero_jax.errors import InputError, some


def with_vectors(names: Sequence[str], source: str) -> ClassTable:
    """Of the vectors' SVD, `U s` stands for the attributes, and `V^T` for the vectors of their names."""
    vectors = unit(name_vectors(source, names, "class"))
    _, strengths, basis = np.linalg.svd(vectors.astype(float), full_matrices=False)
    basis = basis[strengths > 1e-5 * strengths[0]]
    basis = (basis * np.sign(basis.sum(1, keepdims=True))).astype(np.float32)  # the signs are arbitrary
    directions = tuple(f"direction {i + 1}" for i in range(len(basis)))
    place = str(Path(source).expanduser().absolute()) if is_file_of_vectors(source) else text.repository(source).pinned
    space = Space(place, basis)
    return ClassTable(tuple(names), directions, vectors @ basis.T, space=space)


def extend(table: ClassTable, space: Space, source: Any) -> ClassTable:
    """The classes that `source` names, in the directions of `table`."""
    names = read_table(source).names
    rows = find_class(names, table.names)
    values = table.values[[row or 0 for row in rows]]
    if new := [i for i, row in enumerate(rows) if row is None]:
        if is_npy(space.source):
            raise InputError(
                f"The class vectors came from {space.source}, which has none for {some(names[i] for i in new)}. "
                "To name new classes, train with a text encoder as data.class_vectors."
            )
        values[new] = unit(name_vectors(space.source, [names[i] for i in new], "class")) @ space.basis.T
    return dataclasses.replace(table, names=tuple(names), values=values)
