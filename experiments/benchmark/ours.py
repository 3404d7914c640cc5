"""The step and the evaluation that a run uses, on batches that are already on the device."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from experiments.benchmark.timing import Contenders, batches_a_call, flops
from experiments.benchmark.workload import VIT_B, Workload, configured, random_backbone, workload
from transzero_jax.backbones import register_backbone
from transzero_jax.data.arrays import task_from_arrays
from transzero_jax.data.task import Task
from transzero_jax.methods import Batch, Method
from transzero_jax.methods.vaegan import VAEGAN
from transzero_jax.parallel import devices
from transzero_jax.parallel.threads import chunks
from transzero_jax.pipeline import loaders
from transzero_jax.pipeline.inputs import Inputs
from transzero_jax.training.adversarial import Adversarial
from transzero_jax.training.dispatch import Dispatcher
from transzero_jax.training.stage import Stage
from transzero_jax.training.step import Context, TrainState
from transzero_jax.training.trainer import Trainer


def stepper(
    work: Workload, dispatcher: Dispatcher, state: TrainState, inputs: Any, constants: Any = None
) -> tuple[Callable[[], Any], float]:
    """A call that takes `batches_a_call` steps, and one step's operations."""
    labels, steps = work.labels[: len(jax.tree.leaves(inputs)[0])], dispatcher.steps
    batch, hparams = Batch(inputs, labels, labels >= 0), work.method.with_role("traced")
    context = Context(np.int32(2), constants, work.class_attributes, work.seen)
    operations = flops(dispatcher.step, state, batch, context, hparams)
    dispatcher.load([jax.tree.map(np.array, state)], [hparams], context)
    batches = devices.shard(jax.tree.map(lambda x: x.repeat(steps, 0), batch))
    return lambda: [dispatcher.advance(batches, steps) for _ in range(batches_a_call() // steps)], operations


def started(work: Workload, precision: str) -> tuple[Trainer, Stage]:
    """A run on the workload's one batch, whose features are in half precision, as in the cache."""
    regions, method = work.regions.astype(np.float16), work.method.replace({"precision": precision})
    features, train = (regions, regions[:, 0, 0]), np.arange(len(regions))
    task = task_from_arrays(features, work.labels, work.class_attributes, train, attribute_vectors=work.vectors)
    return _started(method, task)


def started_tuning(precision: str) -> tuple[Trainer, Stage]:
    """A run of ViT-ZSL on a ViT-B with random weights."""
    register_backbone("random")(lambda _: random_backbone(VIT_B).network)
    method, work = configured("cub:vit_zsl"), workload("cub")
    method = method.replace({"precision": precision, "backbone.name": "random"})
    photos = np.zeros((len(work.labels), 1, 1, 3), np.uint8)
    return _started(method, task_from_arrays(photos, work.labels, work.class_attributes, np.arange(len(photos))))


def _started(method: Method, task: Task) -> tuple[Trainer, Stage]:
    trainer, trials = Trainer(Inputs(method, task)), list[Any]([(None, method)])
    trainer.inputs.prepare()
    return trainer, trainer.start(trials, task.split, "timed")[0]


def transzero(work: Workload, precision: str, name: str) -> tuple[Contenders, dict[str, float]]:
    trainer, stage = started(work, precision)
    rows, load = np.arange(len(work.regions)), trainer.inputs.load
    features, trained = jax.device_get(load(rows)), trainer.trained(stage)
    train, operations = stepper(work, trainer.dispatcher, stage.state, features, stage.context.constants)
    batches = [load(part) for part in chunks(np.tile(rows, batches_a_call()), loaders.scoring_batch())]
    score = trainer.outputs(trained, stage.split, only_scores=True)

    def scores(*arguments: Any) -> Any:
        return trainer.apply_fn(stage.method.model(), *arguments).scores

    calls = {f"train {name}": train, f"eval {name}": lambda: [score(batch) for batch in batches]}
    evaluation = flops(scores, trained.params, trained.constants, features, work.class_attributes)
    return calls, {"train": operations, "eval": evaluation}


def tf_vaegan(work: Workload) -> tuple[Contenders, dict[str, float]]:
    """Two steps, one with feedback and one without, each after its five critic steps."""
    settings, vectors = work.method.config.generator, work.regions[:, 0, 0]
    game = Adversarial(VAEGAN(settings.width, vectors.shape[1], len(work.vectors), True), settings)
    dispatcher = Dispatcher(game.step, np.float32, devices.for_device(1, 8))
    train, operations = stepper(work, dispatcher, game.initial_state(np.int32(0)), vectors)
    return {"train ours": lambda: [train(), train()]}, {"train": 2 * operations}
