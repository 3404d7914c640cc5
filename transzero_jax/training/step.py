"""The training step: a pure function of one state and one batch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import flax.struct
import jax
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from transzero_jax.models.outputs import Outputs
from transzero_jax.training.losses import Batch, Loss, Scalar
from transzero_jax.training.optimizer import SCHEDULES, make_optimizer

if TYPE_CHECKING:
    from ml_collections import ConfigDict

# (params, constants, inputs, class attributes, key for dropout and flips or None) -> outputs
Forward = Callable[[Any, Any, Any, Float[Array, "C A"], PRNGKeyArray | None], Outputs]


class State(NamedTuple):
    """All that changes in training. Randomness is a function of the seed and `step`.

    `average` is a running mean of `params`, if the config asks for one. It is then what gets scored and stored.
    """

    step: Int[Array, ""]
    params: Any
    optimizer: optax.OptState
    average: Any = None


class Context(NamedTuple):
    """What a split fixes. It is an argument, so that validation folds share one compilation."""

    epoch_steps: Int[Array, ""]
    constants: Any
    class_attributes: Float[Array, "C A"]
    seen: Bool[Array, " C"]


class Numbers(flax.struct.PyTreeNode):
    """The settings that a step reads. Trials that differ only in its leaves share one compilation."""

    seed: int
    epochs: int
    loss: Loss
    rates: dict[str, tuple[float, float]]
    momentum: float
    optimizer_name: str = flax.struct.field(False)
    schedule: str = flax.struct.field(False)

    @classmethod
    def of(cls, config: "ConfigDict") -> "Numbers":
        train, parts = config.train, {"model": config.train, "backbone": config.backbone}
        rates = {name: (part.learning_rate, part.weight_decay) for name, part in parts.items()}
        loss = Loss(**config.loss)
        return cls(config.seed, train.epochs, loss, rates, train.momentum, train.optimizer, train.schedule)

    @property
    def identity(self) -> tuple[Any, ...]:
        """Equal for trials of one compiled step that train alike."""
        return tuple(jax.tree.leaves(self))

    def key(self, step: Int[Array, ""]) -> PRNGKeyArray:
        return jax.random.fold_in(jax.random.fold_in(jax.random.key(self.seed), 1), step)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """An optimiser of {"model": ..., "backbone": ...}, with a learning rate and a decay for each."""
        parts = {name: make_optimizer(self.optimizer_name, *rate, self.momentum) for name, rate in self.rates.items()}
        return optax.multi_transform(parts, lambda params: {name: name for name in params})


Step = Callable[[State, Batch, Context, Numbers], tuple[State, dict[str, Scalar]]]


def descend(
    forward: Forward, state: State, batch: Batch, context: Context, numbers: Numbers
) -> tuple[State, dict[str, Scalar]]:
    """One step of gradient descent, and the loss terms before it. With `forward` bound, it is a `Step`."""

    def objective(params: Any) -> tuple[Scalar, dict[str, Scalar]]:
        outputs = forward(params, context.constants, batch.inputs, context.class_attributes, numbers.key(state.step))
        terms = numbers.loss(outputs, batch, context.seen)
        return terms["total"], terms

    gradients, terms = jax.grad(objective, has_aux=True)(state.params)
    updates, optimizer_state = numbers.optimizer.update(gradients, state.optimizer, state.params)
    factor = SCHEDULES[numbers.schedule](state.step / context.epoch_steps, numbers.epochs)
    params = optax.tree.add_scale(state.params, factor, updates)
    # Each step's weight in the average grows with its number, so the early ones fade.
    average = state.average and optax.incremental_update(params, state.average, 2 / (state.step + 2))
    return State(state.step + 1, params, optimizer_state, average), terms
