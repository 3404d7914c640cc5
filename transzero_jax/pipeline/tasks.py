"""From `config.data` to a task."""

import dataclasses
from pathlib import Path

from ml_collections import ConfigDict

from transzero_jax.backbones.vectors import is_npy
from transzero_jax.data.sources.demo import read_demo
from transzero_jax.data.sources.folder import read_folder, read_groups, with_unlabelled
from transzero_jax.data.sources.imagenet import read_imagenet
from transzero_jax.data.sources.xlsa17 import read_benchmark
from transzero_jax.data.tables.table import ClassTable, find_class, read_table
from transzero_jax.data.task import Task
from transzero_jax.pipeline.class_vectors import read_names, with_vectors


def read_task(data: ConfigDict) -> Task:
    if data.source == "demo":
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


def describe(data: ConfigDict) -> str:
    """The data's name beside a score. It has the root, since other photos may stand in a benchmark's layout."""
    name = {"demo": "demo birds", "folder": data.root}.get(data.source, f"{data.source} in {data.root}")
    return f"{name}, with class-name vectors" if data.class_vectors else name
