"""The training step: a pure function of one state and one batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from transzero_jax import runtime
from transzero_jax.models.outputs import Outputs
from transzero_jax.training.losses import Loss, Scalar
from transzero_jax.training.optimizer import Schedule

# (params, constants, inputs, class attributes, dropout key or None) -> outputs
Forward = Callable[[Any, Any, Any, Float[Array, "C A"], PRNGKeyArray | None], Outputs]


class State(NamedTuple):
    """All that changes in training. Randomness is a function of the seed and `step`."""

    step: Int[Array, ""]
    params: Any
    optimizer: optax.OptState


class Context(NamedTuple):
    """All that stays the same. It is an argument, so that validation folds share one compilation."""

    key: PRNGKeyArray
    steps: Int[Array, ""]
    constants: Any
    class_attributes: Float[Array, "C A"]
    seen: Bool[Array, " C"]


class Batch(NamedTuple):
    inputs: Any
    labels: Int[Array, " B"]
    mask: Bool[Array, " B"]


def make_step(
    forward: Forward,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    schedule: Schedule,
    precision: str = "float32",
) -> Callable[[State, Batch, Context], tuple[State, dict[str, Scalar]]]:
    """The jitted step. It donates the state, and is data-parallel wherever the batch is sharded."""

    def step(state: State, batch: Batch, context: Context) -> tuple[State, dict[str, Scalar]]:
        def objective(params: Any) -> tuple[Scalar, dict[str, Scalar]]:
            key = jax.random.fold_in(context.key, state.step)
            outputs = forward(params, context.constants, batch.inputs, context.class_attributes, key)
            terms = loss(outputs, batch.labels, batch.mask, context.seen)
            return terms["total"], terms

        gradients, terms = jax.grad(objective, has_aux=True)(state.params)
        updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.params)
        params = optax.tree.add_scale(state.params, schedule(state.step / context.steps), updates)
        return State(state.step + 1, params, optimizer_state), terms

    return runtime.jit(step, precision, donate_argnums=0)
