"""Where tasks come from, a file each. A source is a function from `config.data` to a `Task`."""

from collections.abc import Callable
from typing import Any

from transzero_jax import registry
from transzero_jax.data.task import Task

Source = Callable[[Any], Task]


def register_source(name: str) -> Callable[[Source], Source]:
    """A decorator that lets `data.source` name a function from `config.data` to a `Task`."""
    return registry.sources.register(name)
