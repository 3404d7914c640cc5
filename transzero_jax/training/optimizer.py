"""Optimisers and learning-rate schedules."""

from collections.abc import Callable

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

Schedule = Callable[[Float[Array, ""]], Float[Array, ""]]


def adam(learning_rate: float, weight_decay: float) -> optax.GradientTransformation:
    """PyTorch's Adam: the L2 decay is added to the gradient."""
    return optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(learning_rate))


def make_optimizer(name: str, rates: dict[str, float], weight_decay: float) -> optax.GradientTransformation:
    """An optimiser of {"model": ..., "backbone": ...}, with a learning rate for each."""
    make = adam if name == "adam" else optax.adamw
    parts = {part: make(rate, weight_decay=weight_decay) for part, rate in rates.items()}
    return optax.multi_transform(parts, lambda params: {part: part for part in params})  # type: ignore[arg-type]


# The factor on the learning rate, by the share of the run that is done.
SCHEDULES: dict[str, Schedule] = {
    "constant": jnp.ones_like,
    "cosine": lambda done: jnp.minimum(0.1 + 9 * done, 1) * (1 + jnp.cos(jnp.pi * done)) / 2,
}
