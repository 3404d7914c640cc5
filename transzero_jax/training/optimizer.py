"""Optimisers and learning-rate schedules, from numbers that may be traced."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float


def make_optimizer(name: str, rate: Any, decay: Any = 0.0, momentum: Any = 0.9) -> optax.GradientTransformation:
    """As in PyTorch, Adam and SGD add the L2 decay to the gradient. `momentum` is also Adam's first beta."""
    if name == "adamw":
        return optax.adamw(rate, momentum, weight_decay=decay)
    descent = optax.adam(rate, momentum) if name == "adam" else optax.sgd(rate, momentum)
    return optax.chain(optax.add_decayed_weights(decay), descent)


# The factor on the learning rate, by the epochs that are done and those that are planned.
SCHEDULES: dict[str, Callable[[Float[Array, ""], Float[Array, ""]], Float[Array, ""]]] = {
    "constant": lambda done, _: jnp.ones_like(done),
    "cosine": lambda done, planned: (
        jnp.minimum(0.1 + 9 * done / planned, 1) * (1 + jnp.cos(jnp.pi * done / planned)) / 2
    ),
    "halving": lambda done, _: 0.5 ** jnp.minimum(done // 10, 4),
}
