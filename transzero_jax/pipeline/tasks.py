"""From `config.data` to a task."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from transzero_jax import registry
from transzero_jax.backbones.vectors import is_npy
from transzero_jax.config.defaults import as_config
from transzero_jax.data.sources.demo import read_demo
from transzero_jax.data.sources.folder import read_folder, read_groups, with_unlabelled
from transzero_jax.data.sources.imagenet import read_imagenet
from transzero_jax.data.sources.xlsa17 import read_benchmark
from transzero_jax.data.tables.table import ClassTable, find_class, read_table
from transzero_jax.data.task import Task
from transzero_jax.errors import InputError
from transzero_jax.files import bare
from transzero_jax.pipeline.class_vectors import read_names, with_vectors


def task_of(flat: Mapping[str, Any]) -> Task:
    """The task that settings name."""
    if flat["data.source"] == "arrays":
        raise InputError("This run's task was given in Python, and is not stored with it. Give it again, as `task`.")
    return read_task(as_config({**flat, "data.features_only": flat["backbone.name"] == "none"}).data)


def read_task(data: ConfigDict) -> Task:
    if data.source not in ("CUB", "SUN", "AWA2", "ImageNet", "demo", "folder"):
        task = registry.sources[data.source](data)
    elif data.source == "demo":
        task = read_demo()
    elif data.source == "folder":
        task = read_folder(data.root, _own_classes(data), data.table)
        task = with_unlabelled(task, data.unlabelled) if data.unlabelled else task
    elif data.source == "ImageNet":
        task = read_imagenet(Path(data.root).expanduser(), need_names=not is_npy(data.class_vectors))
    else:
        need_names = not (is_npy(data.attribute_vectors) or data.class_vectors)
        task = read_benchmark(data.source, Path(data.root).expanduser(), need_names)
    if data.class_vectors:
        task = dataclasses.replace(task, table=with_vectors(task.table.names, data.class_vectors))
    return task


def _own_classes(data: ConfigDict) -> ClassTable:
    """Sorted by name, so that the order of rows and columns in the file changes nothing."""
    if not data.class_vectors:
        return read_table(data.table).sorted()
    listed, folders = read_names(data.table) if data.table else [], list(read_groups(data.root))
    unlisted = [name for name, row in zip(folders, find_class(folders, listed), strict=True) if row is None]
    return ClassTable.of_names(listed + unlisted).sorted()


def describe(data: Any) -> str:
    """The data's name beside a score. It has the root, since other photos may stand in a benchmark's layout."""
    root, named = bare(data.root), {"demo": "demo birds", "arrays": "arrays"}
    name = root if data.source == "folder" else named.get(data.source, f"{data.name or data.source} in {root}")
    return f"{name}, with class-name vectors" if data.class_vectors else name
