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
from transzero_jax.evaluation.metrics import Scored, intervals
from transzero_jax.evaluation.parts import localise
from transzero_jax.evaluation.results import Results
from transzero_jax.evaluation.stored import save_scores
from transzero_jax.files import bare
from transzero_jax.methods import Method
from transzero_jax.methods.stored import Model, method_title, save_model, uses_names
from transzero_jax.methods.vaegan import FVAEGAN
from transzero_jax.parallel import hosts
from transzero_jax.pipeline.inputs import Inputs
from transzero_jax.pipeline.tasks import describe, task_of
from transzero_jax.process import release_memory
from transzero_jax.runs.folder import Record
from transzero_jax.training.blending import Blender
from transzero_jax.training.callbacks import Callback, Evaluate
from transzero_jax.training.generative import GenerativeTrainer
from transzero_jax.training.loop import train
from transzero_jax.training.optimizer import fingerprint
from transzero_jax.training.stage import Trial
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
            blender = None if method.config.blend.kind == "none" else Blender(trainer)
            if blender:
                blender.validate(pending, folds, callbacks)
            elif folds:
                validate(trainer, pending, folds, callbacks)
            _final(trainer, blender, [trial for trial in pending if not trial.error], callbacks, began)
    return inputs


def _read(method: Method) -> Task:
    """The first host downloads what is absent."""
    if hosts.count() > 1:
        hosts.by_writer(lambda: task_of(method.flat).name)()
    return task_of(method.flat)


def _checked(task: Task, method: Method) -> Task:
    if method.config.backbone.name == "none" and task.features is None:
        raise InputError(f"{task.name} has no features of its own, so backbone.name cannot be none. Name a backbone.")
    reads_names = method.config.blend.kind == "names" and method.config.blend.backbone != "none"
    if not (task.table.attributes or reads_names):
        raise InputError(f"The classes of {task.name} have no attributes, and their names are not used. Give a table.")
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


def _final(
    trainer: Trainer, blender: Blender | None, trials: list[Trial], callbacks: Sequence[Callback], began: float
) -> None:
    """Trains on all seen classes, scores the test photos once, and stores the model. A blend may need no network."""
    split: Split = trainer.task.split
    methods = [(t, t.method.replace(_chosen(t)["settings"])) for t in trials if not t.blend or t.blend.reads_network]
    stages = trainer.start(methods, split, "final") if methods else []
    for stage in stages:
        stage.epochs = _chosen(stage.trial)["epoch"]
    # The protocol `paper` looks at the test photos after each epoch, but chooses nothing by them.
    on_test = Evaluate(
        lambda ended: trainer.score(split, [trainer.trained(stage) for stage in ended]),
        lambda stage, scored: scored.metrics(_chosen(stage.trial)["calibration"]),
    )
    train(trainer, stages, callbacks, on_test if trainer.config.train.protocol == "paper" else None)

    trained = {stage.trial: trainer.trained(stage) for stage in stages if not stage.trial.error}
    histories, scores = {stage.trial: stage.history for stage in stages}, dict[Trial, Scored]()
    if len(split.test) and trained and not blender:
        scores = dict(zip(trained, trainer.score(split, list(trained.values())), strict=True))
    for trial in (trial for trial in trials if not trial.error):
        with trial.guard():
            if len(split.test) and blender and trial.blend:
                scores[trial] = blender.score(trial.blend, trained.get(trial))
            results = _results(trainer, trial, histories.get(trial, []), trained.get(trial), scores.get(trial))
            results["seconds"] = round(time.monotonic() - began, 1)
            _store(trainer, trial, trained.get(trial), scores.get(trial), results)


def _results(
    trainer: Trainer, trial: Trial, history: list[Record], trained: Trained | None, scored: Scored | None
) -> Record:
    config, validation, inputs = trial.method.config, trial.validation, trainer.inputs
    calibration, size = _chosen(trial)["calibration"], config.data.image_size
    if scored:
        results = scored.metrics(calibration) | {"scored_on": "test"} | scored.hit_rates()
        results["intervals"] = intervals([scored], calibration)
        if inputs.backbone and trained:
            outputs = trainer.outputs(trained, trainer.task.split)
            results |= localise(trainer.task, outputs, inputs.load, size, inputs.backbone.crops)
    else:
        results = {key: validation[key] for key in (*Results.METRICS, "intervals") if key in validation}
        results["scored_on"] = "validation"
    names = {"vision": config.backbone.name, "language": config.blend.backbone}
    backbones = [names[view] for view in trial.blend.views] if trial.blend else [config.backbone.name]
    results |= {
        "method": method_title(trial.method, trial.blend),
        "data": describe(config.data),
        "backbone": " and ".join(map(bare, backbones)),
        "names": uses_names(trainer.task.table, trial.blend),
        "image_size": size,
        "protocol": config.train.protocol,
        "transductive": config.train.transductive,
        "epochs": len(history),
        "calibration": calibration,
    }
    if validation:
        results |= {"validation": validation} | trial.findings
    if config.train.protocol == "paper" and history and results["H"] is not None:
        by_h, by_acc = (max(history, key=operator.itemgetter(key)) for key in ("H", "acc"))
        best = {key: by_h[key] for key in ("epoch", "U", "S", "H")}
        results["best_test_epoch"] = best | {"acc": by_acc["acc"], "acc_epoch": by_acc["epoch"]}
    return results


@hosts.by_writer
def _store(trainer: Trainer, trial: Trial, trained: Trained | None, scored: Scored | None, results: Record) -> None:
    task, chosen, size = trainer.task, _chosen(trial), trainer.config.data.image_size
    backbone, language = trainer.inputs.backbone, trainer.inputs.language
    method, params, constants = trained or (trial.method, {"model": {}}, {})
    views = trial.blend.views if trial.blend else ["vision"]
    if backbone and "backbone" in params:
        backbone = backbone.with_params(params["backbone"])
    if "vision" not in views and language and language is not backbone:
        backbone, size = language, language.native_size
    model = Model(
        method=method,
        variables={"params": params["model"], "constants": constants},
        table=task.table,
        seen=task.seen(task.split),
        calibration=chosen["calibration"],
        temperature=chosen["temperature"],
        image_size=size,
        backbone=backbone,
        blend=trial.blend,
        second=language if len(views) > 1 else None,
    )
    trial.run.guard()
    save_model(model, trial.run.path / "model")
    if scored:
        save_scores(trial.run.path / "scores.safetensors", scored, task.split, model.calibration)
    trial.run.finish(
        results, params | {"constants": constants} | ({"blend": model.blend.weights} if model.blend else {})
    )
