"""The source that a run records when its task came from Python."""

from typing import Any

from transzero_jax.data.sources import register_source
from transzero_jax.data.task import Task
from transzero_jax.errors import InputError


@register_source("arrays", title="arrays")
def refuse(data: Any) -> Task:
    raise InputError("This run's task was given in Python, and is not stored with it. Give it again, as `task`.")
