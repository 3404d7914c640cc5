"""A whole run, under the protocol `validate`, `fixed` or `paper`."""

import contextlib
import logging
import operator
import time
from collections.abc import Sequence
from typing import Any

from transzero_jax.data.inspection import summary
from transzero_jax.data.task import Split, Task
from transzero_jax.errors import InputError
from transzero_jax.evaluation.metrics import Scored
from transzero_jax.evaluation.parts import localise
from transzero_jax.evaluation.results import Results
from transzero_jax.evaluation.stored import save_scores
from transzero_jax.files import bare
from transzero_jax.methods import Method
from transzero_jax.methods.stored import Model, save_model
from transzero_jax.methods.vaegan import FVAEGAN
from transzero_jax.parallel import hosts
from transzero_jax.pipeline.inputs import Inputs
from transzero_jax.pipeline.tasks import describe, task_of
from transzero_jax.process import release_memory
from transzero_jax.runs.folder import Record
from transzero_jax.training.callbacks import Callback, Evaluate
from transzero_jax.training.generative import GenerativeTrainer
from transzero_jax.training.loop import train
from transzero_jax.training.optimizer import fingerprint
from transzero_jax.training.stage import Stage, Trial
from transzero_jax.training.trainer import Trained, Trainer
from transzero_jax.training.validation import validate

log = logging.getLogger(__name__)


def run_trials(
    trials: list[Trial], task: Task | None = None, optimizer: Any = None, callbacks: Sequence[Callback] = ()
) -> Inputs:
    """Runs one trial, or in one pass over the data several that differ only in traced or scoring settings."""
    began, method = time.monotonic(), trials[0].method
    task, train = _checked(task or _read(method), method), method.config.train
    folds = task.folds(train.folds) if train.protocol == "validate" else []
    inputs = Inputs(method, task, trials[0].pinned)
    if isinstance(method, FVAEGAN):
        trainer: Trainer = GenerativeTrainer(inputs, optimizer, callbacks)
    else:
        trainer = Trainer(inputs, len({repr(trial.method.with_role("traced")) for trial in trials}), optimizer)
    fingerprints = inputs.fingerprints() | {"optimizer": fingerprint(optimizer)}
    facts = fingerprints | {"split": task.version(), "backbone": inputs.backbone and inputs.backbone.files.pinned}

    with contextlib.ExitStack() as stack:
        stack.callback(release_memory)
        states = {}
        for trial in trials:
            stack.callback(trial.run.close)
            with trial.guard():
                states[trial] = trial.run.open(trial.method.flat, fingerprints)
        for trial in (trial for trial, state in states.items() if state == "finished"):
            log.info("%s holds this run, finished.", trial.run)
        if pending := [trial for trial, state in states.items() if state != "finished"]:
            _ = inputs.vectors  # any fault in them is found before the slow part
            for line in summary(task):
                log.info("%s", line)
            inputs.prepare(check="new" in states.values())
            for trial in pending:
                trial.run.start(trial.method.flat, facts)
            if folds:
                validate(trainer, pending, folds, callbacks)
            _final(trainer, [trial for trial in pending if not trial.error], callbacks, began)
    return inputs


def _read(method: Method) -> Task:
    """The first host downloads what is absent."""
    if hosts.count() > 1:
        hosts.by_writer(lambda: task_of(method.flat).name)()
    return task_of(method.flat)


def _checked(task: Task, method: Method) -> Task:
    if method.config.backbone.name == "none" and task.features is None:
        raise InputError(f"{task.name} has no features of its own, so backbone.name cannot be none. Name a backbone.")
    if method.config.train.protocol != "validate" and not len(task.split.test):
        raise InputError(f"{task.name} has no test photos to score. Use train.protocol=validate.")
    if method.config.train.transductive and not len(task.split.unlabelled):
        raise InputError("Transductive training needs unlabelled photos of the new classes. Give --unlabelled.")
    return task


def _chosen(trial: Trial) -> Record:
    """What validation chose, or without it the config."""
    train = trial.method.config.train
    epochs = train.epochs if trial.method.trains else 0
    return {"epoch": epochs, "settings": {}, "calibration": train.calibration, "temperature": 1.0} | trial.validation


def _final(trainer: Trainer, trials: list[Trial], callbacks: Sequence[Callback], began: float) -> None:
    """Trains on all seen classes, scores the test photos once, and stores the model."""
    if not trials:
        return
    split: Split = trainer.task.split
    stages = trainer.start([(t, t.method.replace(_chosen(t)["settings"])) for t in trials], split, "final")
    for stage in stages:
        stage.epochs = _chosen(stage.trial)["epoch"]
    # The protocol `paper` looks at the test photos after each epoch, but chooses nothing by them.
    on_test = Evaluate(
        lambda ended: trainer.score(split, [trainer.trained(stage) for stage in ended]),
        lambda stage, scored: scored.metrics(_chosen(stage.trial)["calibration"]),
    )
    train(trainer, stages, callbacks, on_test if trainer.config.train.protocol == "paper" else None)

    stages = [stage for stage in stages if not stage.trial.error]
    trained = [trainer.trained(stage) for stage in stages]
    scores: list[Scored | None] = [*trainer.score(split, trained)] if len(split.test) else [None] * len(stages)
    for stage, model, scored in zip(stages, trained, scores, strict=True):
        with stage.trial.guard():
            results = _results(trainer, stage, model, scored) | {"seconds": round(time.monotonic() - began, 1)}
            _store(trainer, stage.trial, model, scored, results)


def _results(trainer: Trainer, stage: Stage, trained: Trained, scored: Scored | None) -> Record:
    config, validation, history = stage.method.config, stage.trial.validation, stage.history
    calibration, size, backbone = _chosen(stage.trial)["calibration"], config.data.image_size, trainer.inputs.backbone
    if scored:
        results = scored.metrics(calibration) | {"scored_on": "test"} | scored.hit_rates()
        if backbone:
            outputs = trainer.outputs(trained, stage.split)
            results |= localise(trainer.task, outputs, trainer.inputs.load, size, backbone.crops)
    else:
        results = {key: validation[key] for key in Results.METRICS} | {"scored_on": "validation"}
    results |= {
        "method": stage.method.name,
        "data": describe(config.data),
        "backbone": bare(config.backbone.name),
        "image_size": size,
        "protocol": config.train.protocol,
        "transductive": config.train.transductive,
        "epochs": len(history),
        "calibration": calibration,
    }
    if validation:
        results["validation"] = validation
    if config.train.protocol == "paper" and history and results["H"] is not None:
        by_h, by_acc = (max(history, key=operator.itemgetter(key)) for key in ("H", "acc"))
        best = {key: by_h[key] for key in ("epoch", "U", "S", "H")}
        results["best_test_epoch"] = best | {"acc": by_acc["acc"], "acc_epoch": by_acc["epoch"]}
    return results


@hosts.by_writer
def _store(trainer: Trainer, trial: Trial, trained: Trained, scored: Scored | None, results: Record) -> None:
    task, backbone, chosen = trainer.task, trainer.inputs.backbone, _chosen(trial)
    model = Model(
        method=trained.method,
        variables={"params": trained.params["model"], "constants": trained.constants},
        table=task.table,
        seen=task.seen(task.split),
        calibration=chosen["calibration"],
        temperature=chosen["temperature"],
        image_size=trainer.config.data.image_size,
        backbone=backbone.with_params(trained.params["backbone"])
        if backbone and "backbone" in trained.params
        else backbone,
    )
    trial.run.guard()
    save_model(model, trial.run.path / "model")
    if scored:
        save_scores(trial.run.path / "scores.safetensors", scored, task.split, model.calibration)
    trial.run.finish(results, trained.params | {"constants": trained.constants})
