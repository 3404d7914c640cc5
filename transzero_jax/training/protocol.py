"""A whole run, under the protocol `validate`, `fixed` or `paper`."""

import contextlib
import dataclasses
import logging
import operator
import os
import time

from ml_collections import ConfigDict

from transzero_jax import runtime
from transzero_jax.backbones import load_backbone
from transzero_jax.classifier import Classifier
from transzero_jax.config.checks import check
from transzero_jax.data.task import Split, Task
from transzero_jax.errors import InputError
from transzero_jax.evaluation.metrics import Scored
from transzero_jax.evaluation.parts import localise
from transzero_jax.evaluation.results import Results
from transzero_jax.evaluation.stored import save_scores
from transzero_jax.parallel import hosts
from transzero_jax.pipeline.tasks import describe, read_task
from transzero_jax.storage import save
from transzero_jax.training.generative import GenerativeLearner
from transzero_jax.training.inputs import Inputs
from transzero_jax.training.learner import Learner, Trained
from transzero_jax.training.loop import train
from transzero_jax.training.run_folder import Record, RunFolder
from transzero_jax.training.step import Numbers
from transzero_jax.training.trial import Course, Trial
from transzero_jax.training.validation import RIDGES, validate

log = logging.getLogger(__name__)


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike[str] | None = None) -> Results:
    """Trains in `workdir` (by default runs/<config>), or goes on from where the same run stopped."""
    trial = Trial(config, RunFolder(workdir or f"runs/{config.name}"))
    run_trials([trial], report=True)
    if trial.error:
        raise trial.error
    return Results(trial.run.results())


def run_trials(trials: list[Trial], report: bool = False) -> None:
    """Runs trials that differ only in their `Numbers`, or at evaluation, in one pass over the data."""
    began, config = time.monotonic(), trials[0].config
    check(config)
    task = _read(config)
    folds = task.folds(config.train.folds) if config.train.protocol == "validate" else []
    trainings = len({Numbers.of(trial.config).identity for trial in trials})
    inputs = Inputs(config, task, load_backbone(config.backbone.name, config.precision, config.data.preprocessing))
    learner = Learner(inputs, trainings) if config.generator.kind == "none" else GenerativeLearner(inputs)
    fingerprints = inputs.fingerprints()

    with contextlib.ExitStack() as stack:
        stack.callback(runtime.release_memory)
        states = {}
        for trial in trials:
            stack.callback(trial.run.close)
            try:
                states[trial] = trial.run.open(trial.config, fingerprints)
            except InputError as error:
                trial.error = error
        if pending := [trial for trial, state in states.items() if state != "finished"]:
            inputs.prepare(check="new" in states.values())
            for trial in pending:
                trial.run.start(trial.config, fingerprints, task.version())
            _train(learner, pending, folds, began)
        for trial in (trial for trial in states if report and not trial.error):
            if not pending:
                log.info("%s holds this run, finished.", trial.run)
            _report(trial.run, task)


def _read(config: ConfigDict) -> Task:
    """The task, if the config can be run on it. The first host downloads what is absent."""
    if hosts.count() > 1:
        hosts.by_writer(lambda: read_task(config.data).name)()
    task = read_task(config.data)
    if config.train.protocol != "validate" and not len(task.split.test):
        raise InputError(f"{task.name} has no test photos to score. Use train.protocol=validate.")
    if config.train.transductive and not len(task.split.unlabelled):
        raise InputError("Transductive training needs unlabelled photos of the new classes. Give --unlabelled.")
    return task


@hosts.by_writer
def _report(run: RunFolder, task: Task) -> None:
    from transzero_jax.report import write_report

    if not (run.path / "report.html").exists():
        write_report(run.path, task)
        run.publish()
        log.info("The model and its report.html are in %s", run)


def _chosen(trial: Trial) -> Record:
    train = trial.config.train
    return {"epoch": train.epochs, "calibration": train.calibration, "temperature": 1.0} | trial.validation


def _train(learner: Learner, trials: list[Trial], folds: list[Split], began: float) -> None:
    split = learner.task.split
    if folds:
        validate(learner, trials, folds)
    if not (trials := [trial for trial in trials if not trial.error]):
        return

    def on_test(ended: list[Course]) -> list[Record]:
        """The protocol `paper` looks at the test photos after each epoch, but chooses nothing by them."""
        scores = learner.score(split, [learner.trained(course) for course in ended])
        return [s.metrics(_chosen(c.trial)["calibration"]) for c, s in zip(ended, scores, strict=True)]

    ridges = [{key: trial.validation[key] for key in RIDGES[0] if key in trial.validation} for trial in trials]
    models = [learner.build(trial.config).clone(**chosen) for trial, chosen in zip(trials, ridges, strict=True)]
    courses = learner.start(trials, split, "final", models)
    for course in courses:
        course.epochs = _chosen(course.trial)["epoch"] * learner.trains
    train(learner, split, courses, on_test if learner.config.train.protocol == "paper" else None)

    courses = [course for course in courses if not course.trial.error]
    trained = [learner.trained(course) for course in courses]
    scores: list[Scored | None] = [*learner.score(split, trained)] if len(split.test) else [None] * len(courses)
    for course, model, scored in zip(courses, trained, scores, strict=True):
        results = _results(learner, course, model, scored)
        _store(learner, course.trial, model, scored, results | {"seconds": round(time.monotonic() - began, 1)})


def _results(learner: Learner, course: Course, trained: Trained, scored: Scored | None) -> Record:
    config, validation, history = course.trial.config, course.trial.validation, course.history
    calibration, size = _chosen(course.trial)["calibration"], config.data.image_size
    if scored:
        results = scored.metrics(calibration) | {"scored_on": "test", "hits": scored.hits()}
        outputs = learner.outputs(trained, learner.task.split)
        results |= localise(learner.task, outputs, learner.inputs.load, size, learner.backbone.crops)
    else:
        results = {key: validation[key] for key in Results.METRICS} | {"scored_on": "validation"}
    results |= {
        "data": describe(config.data),
        "backbone": config.backbone.name,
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
def _store(learner: Learner, trial: Trial, trained: Trained, scored: Scored | None, results: Record) -> None:
    task, backbone, chosen = learner.task, learner.backbone, _chosen(trial)
    if "backbone" in trained.params:
        backbone = dataclasses.replace(backbone, params=trained.params["backbone"], tuned=True)
    classifier = Classifier(
        model=trained.model,
        variables={"params": trained.params["model"], "constants": trained.constants},
        table=task.table,
        seen=task.seen(task.split),
        calibration=chosen["calibration"],
        temperature=chosen["temperature"],
        image_size=trial.config.data.image_size,
        backbone=backbone,
    )
    save(classifier, trial.run.path / "model")
    if scored:
        save_scores(trial.run.path / "scores.safetensors", scored, task.split, classifier.calibration)
    trial.run.finish(results, trained.params | {"constants": trained.constants})
