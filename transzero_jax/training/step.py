"""The training step: a pure function of one state and one batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from transzero_jax.losses import Scalar, Terms
from transzero_jax.methods import Batch

HParams = dict[str, Any]  # a trial's traced settings, by dotted key


class TrainState(NamedTuple):
    """All that changes in training. Randomness is a function of the seed and `step`.

    `average` is a running mean of `params`, or None. If there is one, it is what gets scored and stored.
    """

    step: Int[Array, ""]
    params: Any
    opt_state: optax.OptState
    average: Any = None

    @classmethod
    def create(cls, params: Any, optimizer: optax.GradientTransformation, averaging: bool = False) -> "TrainState":
        average = optax.tree.zeros_like(params) if averaging else None
        return cls(jnp.zeros((), jnp.int32), params, optimizer.init(params), average)


class Context(NamedTuple):
    """What a split fixes. It is an argument of the compiled step, so that validation folds share one compilation."""

    epoch_steps: Int[Array, ""]
    constants: Any
    class_attributes: Float[Array, "C A"]
    seen: Bool[Array, " C"]


Step = Callable[[TrainState, Batch, Context, HParams], tuple[TrainState, Terms]]


def train_step(
    state: TrainState,
    batch: Any,
    loss_fn: Callable[[Any, Any], tuple[Scalar, Terms]],
    optimizer: optax.GradientTransformation,
) -> tuple[TrainState, Terms]:
    """One step of gradient descent, and the loss terms before it.

    `loss_fn(params, batch)` gives the total and its terms. Under `jit`, a batch that is sharded over
    devices needs nothing more.
    """
    (total, terms), gradients = jax.value_and_grad(loss_fn, has_aux=True)(state.params, batch)
    updates, opt_state = optimizer.update(gradients, state.opt_state, state.params)
    params = optax.apply_updates(state.params, updates)
    # Each step's weight in the average grows with its number, so the early ones fade.
    average = state.average and optax.incremental_update(params, state.average, 2 / (state.step + 2))
    return TrainState(state.step + 1, params, opt_state, average), terms | {"total": total}


def step_key(seed: Int[Array, ""], step: Int[Array, ""]) -> PRNGKeyArray:
    """The key of a step's dropout, flips and noise."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), 1), step)
