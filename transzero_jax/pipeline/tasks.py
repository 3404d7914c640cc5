"""From `config.data` to a task."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from transzero_jax import registry
from transzero_jax.config.defaults import as_config
from transzero_jax.data.sources import TITLE
from transzero_jax.data.task import Task
from transzero_jax.files import bare
from transzero_jax.pipeline.class_vectors import with_vectors


def task_of(flat: Mapping[str, Any]) -> Task:
    """The task that settings name."""
    data = as_config({**flat, "data.features_only": flat["backbone.name"] == "none"}).data
    task = registry.sources[data.source](data)
    if data.class_vectors:
        task = dataclasses.replace(task, table=with_vectors(task.table.names, data.class_vectors))
    return task


def describe(data: Any) -> str:
    """The data's name beside a score. It has the root, since other photos may stand in a benchmark's layout."""
    title = getattr(registry.sources.get(data.source), "title", TITLE)
    name = title.format(name=data.name or data.source, root=bare(data.root))
    return f"{name}, with class-name vectors" if data.class_vectors else name
