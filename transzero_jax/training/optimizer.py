"""The optimiser that a config describes, from numbers that may be traced."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float


def make_optimizer(config: Any, epoch: Float[Array, ""] | float = 0.0) -> optax.GradientTransformation:
    """An optimiser of {"model": ..., "backbone": ...} at a fractional `epoch`, with a rate and a decay for each."""
    train, factor = config.train, schedule(config.train.schedule, epoch, config.train.epochs)
    parts = {
        name: descent(train.optimizer, factor * part.learning_rate, part.weight_decay, train.momentum)
        for name, part in (("model", train), ("backbone", config.backbone))
    }
    return optax.multi_transform(parts, lambda params: {name: name for name in params})


def descent(name: str, rate: Any, decay: Any, momentum: Any) -> optax.GradientTransformation:
    """As in PyTorch, Adam and SGD add the L2 decay to the gradient. `momentum` is also Adam's first beta."""
    if name == "adamw":
        return optax.adamw(rate, momentum, weight_decay=decay)
    update = optax.adam(rate, momentum) if name == "adam" else optax.sgd(rate, momentum)
    return optax.chain(optax.add_decayed_weights(decay), update)


def schedule(name: str, epoch: Any, epochs: Any) -> Any:
    """The factor on the learning rate."""
    if name == "cosine":
        warm_up, decay = optax.linear_schedule(0.1, 1, 1), optax.cosine_decay_schedule(1, 1)
        return warm_up(10 * epoch / epochs) * decay(epoch / epochs)
    return optax.exponential_decay(1.0, 10, 0.5, staircase=True, end_value=0.5**4)(epoch) if name == "halving" else 1.0


def fingerprint(optimizer: optax.GradientTransformation | None) -> str:
    """What tells a caller's optimiser from another: where it takes a small problem, to three digits."""

    def step(carried: Any, _: None) -> tuple[Any, None]:
        params, state = carried
        updates, state = optimizer.update(jax.tree.map(jnp.cos, params), state, params)  # type: ignore[union-attr]
        return (optax.apply_updates(params, updates), state), None

    if optimizer is None:
        return ""
    start = {part: {"kernel": jnp.array([[1e-3, 0.1], [1.0, 3.0]])} for part in ("model", "backbone")}
    try:
        (params, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), length=100)
    except (ValueError, KeyError, TypeError):  # it needs the real parameters' names, and its state's shape must do
        return "given"
    return " ".join(f"{x:.2e}" for leaf in jax.tree.leaves(optax.tree.sub(params, start)) for x in leaf.ravel())
