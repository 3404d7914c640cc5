"""Where tasks come from, a file each. A source is a function from `config.data` to a `Task`."""

from collections.abc import Callable
from typing import Any

from transzero_jax import registry
from transzero_jax.data.task import Task

TITLE = "{name} in {root}"


def register_source[Source: Callable[[Any], Task]](name: str, title: str = TITLE) -> Callable[[Source], Source]:
    """A decorator that lets `data.source` name a function from `config.data` to a `Task`.

    `title` is what results call the data. `data.features_only` tells the function that there is no backbone.
    """

    def add(source: Any) -> Any:
        source.title = title
        return registry.sources.register(name)(source)

    return add


from transzero_jax.data.sources import benchmarks, demo, folder, given, imagenet  # noqa: E402, F401  (they register)
