"""The step and the evaluation that a run uses, on batches that are already on the device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import transzero_jax as tz
from experiments.benchmark.timing import Contenders, batches_a_call, flops
from experiments.benchmark.workload import Workload
from transzero_jax import runtime
from transzero_jax.layers.basic import Features, unit
from transzero_jax.models.vaegan import VAEGAN
from transzero_jax.parallel.threads import chunks
from transzero_jax.training.dispatch import Dispatcher
from transzero_jax.training.losses import Batch
from transzero_jax.training.step import Context, State, Step, descend


def stepper(
    work: Workload, step: Step, state: State, inputs: Any, precision: str, constants: Any = None, steps: int = 1
) -> tuple[Callable[[], Any], float]:
    """A call that takes `batches_a_call` steps, `steps` in a dispatch, and one step's operations."""
    labels = work.labels[: len(jax.tree.leaves(inputs)[0])]
    batch, context = (
        Batch(inputs, labels, labels >= 0),
        Context(np.int32(2), constants, work.class_attributes, work.seen),
    )
    dispatcher, operations = Dispatcher(step, precision, steps), flops(step, state, batch, context, work.numbers)
    dispatcher.load([jax.tree.map(np.array, state)], [work.numbers], context)
    batches = runtime.shard(jax.tree.map(lambda x: x.repeat(steps, 0), batch))
    return lambda: [dispatcher.advance(batches, steps) for _ in range(batches_a_call() // steps)], operations


def transzero(work: Workload, precision: str, name: str) -> tuple[Contenders, dict[str, float]]:
    model, regions = work.model, work.regions.astype(np.float16)  # as in the cache
    features, attributes = Features(regions, regions[:, 0, 0]), runtime.replicate(work.class_attributes)
    variables = runtime.jit(model.init)(jax.random.key(0), features, attributes)
    params = {"model": {**variables["params"], "vectors": unit(work.vectors)}}
    constants = variables.get("constants", {})

    def forward(params: Any, constants: Any, inputs: Features, attributes: Any, key: Any = None) -> Any:
        variables = {"params": params["model"], "constants": constants}
        return model.apply(variables, inputs, attributes, rngs={} if key is None else {"dropout": key})

    def scores(*arguments: Any) -> Any:
        return forward(*arguments).scores

    state, step = State(np.int32(0), params, work.numbers.optimizer.init(params)), functools.partial(descend, forward)
    train, operations = stepper(work, step, state, features, precision, constants, runtime.steps_a_dispatch())
    rows = chunks(np.tile(np.arange(len(regions)), batches_a_call()), runtime.scoring_batch())
    score, batches = runtime.jit(scores, precision), [runtime.shard(Features(*(x[i] for x in features))) for i in rows]
    calls = {f"train {name}": train, f"eval {name}": lambda: [score(params, constants, x, attributes) for x in batches]}
    return calls, {"train": operations, "eval": flops(scores, params, constants, features, attributes)}


def tf_vaegan(work: Workload) -> tuple[Contenders, dict[str, float]]:
    """Two steps, one with feedback and one without, each after its five critic steps."""
    from transzero_jax.training.adversarial import Adversarial

    settings, vectors = tz.load_config("cub:tf_vaegan").generator, work.regions[:, 0, 0]
    game = Adversarial(VAEGAN(settings.width, vectors.shape[1], len(work.vectors), True), settings)
    state, steps = game.initial_state(np.int32(0)), runtime.steps_a_dispatch()
    train, operations = stepper(work, game.step, state, vectors, "float32", steps=steps)
    return {"train ours": lambda: [train(), train()]}, {"train": 2 * operations}
