"""The step and the evaluation that a run uses, on batches that are already on the device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from experiments.benchmark.timing import Contenders, flops
from experiments.benchmark.workload import Workload
from transzero_jax import runtime
from transzero_jax.data.streams import chunks
from transzero_jax.layers.basic import Features, unit
from transzero_jax.models import build_model
from transzero_jax.models.vaegan import VAEGAN
from transzero_jax.training.adversarial import Adversarial
from transzero_jax.training.dispatch import Dispatcher
from transzero_jax.training.losses import Batch
from transzero_jax.training.step import Context, Numbers, State, Step, descend


def stepper(
    work: Workload, step: Step, state: State, inputs: Any, precision: str, constants: Any = None
) -> tuple[Callable[[], Any], float]:
    """A call that takes one step, and the step's operations."""
    labels = work.labels[: len(jax.tree.leaves(inputs)[0])]
    batch, numbers = runtime.shard(Batch(inputs, labels, labels >= 0)), Numbers.of(work.config)
    context = Context(np.int32(2), constants, work.class_attributes, work.seen)
    dispatcher, operations = Dispatcher(step, precision), flops(step, state, batch, context, numbers)
    dispatcher.load([jax.tree.map(np.array, state)], [numbers], context)
    return lambda: dispatcher.advance(batch, 1), operations


def transzero(work: Workload, precision: str, name: str) -> tuple[Contenders, dict[str, float]]:
    model, regions = build_model(work.config.model.to_dict()), work.regions.astype(np.float16)  # as in the cache
    features, attributes = Features(regions, regions[:, 0, 0]), runtime.replicate(work.class_attributes)
    variables = runtime.jit(model.init)(jax.random.key(0), features, attributes)
    params, constants = (
        {"model": {**variables["params"], "vectors": unit(work.vectors)}},
        variables.get("constants", {}),
    )

    def forward(params: Any, constants: Any, inputs: Features, attributes: Any, key: Any = None) -> Any:
        variables = {"params": params["model"], "constants": constants}
        return model.apply(variables, inputs, attributes, rngs={} if key is None else {"dropout": key})

    def scores(*arguments: Any) -> Any:
        return forward(*arguments).scores

    state = State(np.int32(0), params, Numbers.of(work.config).optimizer.init(params))
    train, operations = stepper(work, functools.partial(descend, forward), state, features, precision, constants)
    score, rows = runtime.jit(scores, precision), chunks(np.arange(len(regions)), runtime.scoring_batch())
    batches = [runtime.shard(Features(*(x[i] for x in features))) for i in rows]
    calls = {f"train {name}": train, f"eval {name}": lambda: [score(params, constants, x, attributes) for x in batches]}
    return calls, {"train": operations, "eval": flops(scores, params, constants, features, attributes)}


def tf_vaegan(work: Workload) -> tuple[Contenders, dict[str, float]]:
    """Two steps, one with feedback and one without, each after its five critic steps."""
    settings, vectors = work.config.generator, work.regions[:, 0, 0]
    game = Adversarial(VAEGAN(settings.width, vectors.shape[1], len(work.vectors), True), settings)
    train, operations = stepper(work, game.step, game.initial_state(np.int32(0)), vectors, "float32")
    return {"train ours": lambda: [train(), train()]}, {"train": 2 * operations}
