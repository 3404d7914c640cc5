"""The step and the evaluation that a run uses, on a batch that is already on the device."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from experiments.benchmark.workload import Workload
from transzero_jax import runtime
from transzero_jax.layers.basic import Features, unit
from transzero_jax.models import build_model
from transzero_jax.training.losses import Loss
from transzero_jax.training.optimizer import SCHEDULES, adam
from transzero_jax.training.step import Batch, Context, State, make_step


def contenders(work: Workload) -> dict[str, Callable[[], Any]]:
    config, model = work.config, build_model(work.config.model.to_dict())
    regions = work.regions.astype(np.float16)  # as the cache holds them
    features, labels, mask = jax.device_put((Features(regions, regions[:, 0, 0]), work.labels, work.labels >= 0))  # type: ignore[arg-type]
    context = jax.device_put(Context(jax.random.key(1), 1, {}, work.class_attributes, work.seen))  # type: ignore[arg-type]
    params = runtime.jit(model.init)(jax.random.key(0), features, work.class_attributes)["params"]
    params = {**params, "vectors": unit(jax.device_put(work.vectors))}

    def forward(params: Any, constants: Any, inputs: Features, attributes: Any, key: Any = None) -> Any:
        return model.apply({"params": params}, inputs, attributes, rngs={} if key is None else {"dropout": key})

    optimizer = adam(config.train.learning_rate, config.train.weight_decay)
    step = make_step(forward, Loss(**config.loss), optimizer, SCHEDULES[config.train.schedule], config.precision)
    score = runtime.jit(lambda *arguments: forward(*arguments).scores, config.precision)
    state = State(jax.device_put(np.int32(0)), params, optimizer.init(params))

    def train() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(step(state, Batch(features, labels, mask), context))

    def evaluate() -> None:
        jax.block_until_ready(score(state.params, {}, features, context.class_attributes))

    return {"train ours": train, "eval ours": evaluate}
