"""Whole epochs through the real loop and feature cache, on random features of CUB's classes.

python -m experiments.benchmark.epochs CONFIG PHOTOS FOLDER [KEY=VALUE ...] is the process that is measured.
"""

import functools
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import transzero_jax as tz
from experiments.benchmark.timing import Row, apart, interleave, watch
from experiments.benchmark.workload import CUB_PHOTOS, random_backbone, workload
from transzero_jax.backbones.resnet import ResNet
from transzero_jax.backbones.vit import ViT
from transzero_jax.config.defaults import complete
from transzero_jax.data.tables.table import ClassTable
from transzero_jax.data.task import Split, Task
from transzero_jax.files import read_json, write_bytes, write_json
from transzero_jax.pipeline.inputs import Inputs
from transzero_jax.pipeline.loaders import scoring_batch
from transzero_jax.runs.folder import RunFolder
from transzero_jax.training.callbacks import Evaluate
from transzero_jax.training.loop import train
from transzero_jax.training.stage import Trial
from transzero_jax.training.trainer import Trainer

BACKBONES = {"cub": ResNet((3, 4, 23, 3), bottleneck=True), "cub:best": ViT(384, 12, 6, 1536, 14, 37, 1e-6)}


class Number(NamedTuple):
    """Stands for a photo whose features are in the cache."""

    value: int

    def read_bytes(self) -> bytes:
        return str(self.value).encode()


def epoch(photos: int, theirs: tuple[Path, Any] | None) -> Row:
    """`theirs` is the authors' checkout, and the mode to run it in."""
    row = _in_a_process("cub", photos)
    if not theirs:
        return row
    from experiments.benchmark import peer

    task = _task(photos)
    parts = {"train_seen": task.split.train, "test_seen": task.split.test_seen, "test_unseen": task.split.test_unseen}
    with apart(peer.epoch, *theirs, {part: task.labels[own] for part, own in parts.items()}) as calls:
        row |= interleave(calls, 2)
    return row | {"epoch_vs_shipped": row["epoch shipped s"] / row["epoch s"]}


def scale() -> Row:
    """`best` on a small grid, so that ten times CUB's photos fit a small disk."""
    small = ("data.image_size=56", "model.width=32", "model.ffn_width=32")
    rows = {times: _in_a_process("cub:best", times * CUB_PHOTOS, *small) for times in (1, 10)}
    return {f"{times}x {key}": value for times, row in rows.items() for key, value in row.items()}


def _in_a_process(spec: str, photos: int, *settings: str) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["-m", __name__, spec, photos, folder, *settings]
        memory = watch("peak", arguments, TRANSZERO_CACHE=folder)["peak GB"]
        return read_json(Path(folder, "row.json")) | {"peak GB": memory}


def _task(photos: int) -> Task:
    """CUB's shares: 60% for training, 15% seen and 25% unseen for testing."""
    parts, work = np.split(np.arange(photos), [photos * 60 // 100, photos * 75 // 100]), workload("cub")
    labels = np.concatenate([parts[0] % 150, parts[1] % 150, 150 + parts[2] % 50])
    names = (tuple(map(str, range(count))) for count in work.class_attributes.shape)
    table = ClassTable(next(names), next(names), work.class_attributes)
    return Task(
        "random", list(map(Number, range(photos))), labels, table, Split(parts[0], parts[1], parts[2], np.arange(200))
    )


def _measure(spec: str, photos: str, folder: str, *settings: str) -> None:
    tz.tune_process()
    tz.show_progress(False)
    tz.register_backbone("random")(lambda _: random_backbone(BACKBONES[spec]).network)
    np.save(vectors := Path(folder, "vectors.npy"), workload("cub").vectors)
    overrides = {"train.epochs": 2, "data.attribute_vectors": vectors, "backbone.name": "random"}
    config = tz.load_config(spec, overrides | dict(setting.split("=") for setting in settings))
    trial = Trial(complete(config), RunFolder(Path(folder, "run")))
    trainer = Trainer(Inputs(trial.method, task := _task(int(photos))))
    cache = trainer.inputs.cache
    assert cache
    noise = np.random.default_rng(0).random(cache.file_bytes // 2 + len(task.photos), np.float32).astype(np.float16)
    for i in range(len(task.photos)):
        write_bytes(cache.path(i), noise[i : i + cache.file_bytes // 2].tobytes())
    trainer.inputs.prepare()

    split, dispatcher, run = task.split, trainer.dispatcher, trial.run
    stage, spare, scored = trainer.start([(trial, trial.method)] * 3, split, "final")
    order, size = trainer.order(split, 0), scoring_batch()
    batch, inputs = (
        trainer.loader(split)(order[: dispatcher.steps]),
        trainer.inputs.load(np.arange(size)),
    )
    score = trainer.outputs(trainer.trained(scored), split, only_scores=True)

    def bare() -> float:
        dispatcher.load([spare.state], [spare.method.with_role("traced")], spare.context)
        step = functools.partial(dispatcher.advance, batch, dispatcher.steps)
        times = interleave({"step": step, "eval": lambda: score(inputs)}, 15)
        (spare.state,) = dispatcher.unload()
        return times["step s"] * len(order) / dispatcher.steps + times["eval s"] * len(split.test) / size

    before = bare()
    spare.name, spare.losses = "warm-up", [{}]
    spare.save()  # imports Orbax, which a run does once
    run.log("warm-up", [])

    def assess(_: Any) -> list[dict[str, Any]]:
        records = [trainer.score(split, [trainer.trained(stage)])[0].metrics(0)]
        marks.append(time.perf_counter())
        return records

    marks = [time.perf_counter()]
    train(trainer, [stage], [], Evaluate(assess, lambda _, record: record))
    first, whole = marks[1] - marks[0], time.perf_counter() - marks[1]
    parts = (before + bare()) / 2  # on both sides, since a machine's speed drifts
    run.close()
    row = {"epoch s": whole, "bare steps s": parts, "epoch_vs_bare": whole / parts}
    row |= {"first epoch s": first, "first_epoch_vs_bare": first / parts}
    write_json(Path(folder, "row.json"), row | {"cache GB": len(task.photos) * cache.file_bytes / 1e9})


if __name__ == "__main__":
    _measure(*sys.argv[1:])
