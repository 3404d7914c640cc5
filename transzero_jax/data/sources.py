"""From `config.data` to a task."""

from pathlib import Path

from ml_collections import ConfigDict

from transzero_jax.data.demo import read_demo
from transzero_jax.data.folder import read_folder
from transzero_jax.data.task import Task
from transzero_jax.data.xlsa17 import read_benchmark


def read_task(data: ConfigDict) -> Task:
    if data.source == "demo":
        return read_demo()
    if data.source == "folder":
        return read_folder(data.root, data.table)
    need_names = not data.attribute_vectors.lower().endswith(".npy")
    return read_benchmark(data.source, Path(data.root).expanduser(), need_names)


def describe(data: ConfigDict) -> str:
    """The data's name beside a score. It has the root, since other photos may stand in a benchmark's layout."""
    return {"demo": "demo birds", "folder": data.root}.get(data.source, f"{data.source} in {data.root}")
