"""Vectors of class names in place of attributes (Tables II and VII)."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from transzero_jax.backbones import text
from transzero_jax.backbones.vectors import is_file_of_vectors, is_npy, name_vectors
from transzero_jax.data.tables.cells import count_numbers, read_rows
from transzero_jax.data.tables.table import CLASS_HEADINGS, ClassTable, Space, find_class, name_key, read_table
from transzero_jax.errors import InputError, some


def with_vectors(names: Sequence[str], source: str) -> ClassTable:
    """Of the vectors' SVD, `U s` stands for the attributes, and `V^T` for the vectors of their names."""
    vectors = _unit_vectors(source, names)
    _, strengths, basis = np.linalg.svd(vectors.astype(float), full_matrices=False)
    basis = basis[strengths > 1e-5 * strengths[0]]
    basis = (basis * np.sign(basis.sum(1, keepdims=True))).astype(np.float32)  # the signs are arbitrary
    directions = tuple(f"direction {i + 1}" for i in range(len(basis)))
    place = str(Path(source).expanduser().absolute()) if is_file_of_vectors(source) else text.repository(source).pinned
    space = Space(place, basis)
    return ClassTable(tuple(names), directions, vectors @ basis.T, space=space)


def extend(table: ClassTable, space: Space, source: Any) -> ClassTable:
    """The classes that `source` names, in the directions of `table`."""
    names = read_names(source)
    rows = find_class(names, table.names)
    values = table.values[[row or 0 for row in rows]]
    if new := [i for i, row in enumerate(rows) if row is None]:
        if is_npy(space.source):
            raise InputError(
                f"The class vectors came from {space.source}, which has none for {some(names[i] for i in new)}. "
                "To name new classes, train with a text encoder as data.class_vectors."
            )
        values[new] = _unit_vectors(space.source, [names[i] for i in new]) @ space.basis.T
    return dataclasses.replace(table, names=tuple(names), values=values)


def read_names(source: Any) -> list[str]:
    """Class names from a list, from a file with one on each line, or from any class table."""
    label, names = "The list of classes", source
    if isinstance(source, str | os.PathLike):
        label, rows = str(source), [[cell for cell in row if cell] for row in read_rows(Path(source).expanduser())]
        names = [", ".join(row) for row in rows if row]
        if any(len(row) > 1 and count_numbers([row]) for row in rows):
            names = read_table(source).names
        elif names and name_key(names[0]) in CLASS_HEADINGS:
            names = names[1:]
    elif not isinstance(source, list | tuple):
        names = source.names if isinstance(source, ClassTable) else read_table(source).names
    distinct: dict[str, str] = {}
    for name in map(str, names):
        distinct.setdefault(name_key(name), name)
    if not distinct:
        raise InputError(f"{label} names no class. Give one name on each line.")
    return list(distinct.values())


def _unit_vectors(source: str, names: Sequence[str]) -> Float[np.ndarray, "C V"]:
    vectors = name_vectors(source, names, "class")
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
