"""A whole run, under the protocol `validate`, `fixed` or `paper`."""

import dataclasses
import logging
import os
import time
from pathlib import Path

from ml_collections import ConfigDict

from transzero_jax.classifier import Classifier
from transzero_jax.config.defaults import check
from transzero_jax.data.sources import describe, read_task
from transzero_jax.data.task import Split
from transzero_jax.errors import InputError
from transzero_jax.evaluation.results import Results
from transzero_jax.evaluation.stored import save_scores
from transzero_jax.files import read_json, write_json
from transzero_jax.report import write_report
from transzero_jax.storage import save
from transzero_jax.training.learner import Learner
from transzero_jax.training.loop import train
from transzero_jax.training.run_folder import Record, RunFolder
from transzero_jax.training.step import State
from transzero_jax.training.validation import RIDGES, validate

log = logging.getLogger(__name__)


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike[str] | None = None) -> Results:
    """Trains in `workdir` (by default runs/<config>), or goes on from where the same run stopped."""
    began, run = time.monotonic(), RunFolder(Path(workdir or f"runs/{config.name}").expanduser())
    check(config)
    task = read_task(config.data)
    validating = config.train.protocol == "validate"
    if not validating and not len(task.split.test):
        raise InputError(f"{task.name} has no test photos to score. Use train.protocol=validate.")
    folds = task.folds(config.train.folds) if validating else []
    learner = Learner(config, task)
    fingerprint = learner.fingerprint()

    with run.locked():
        run.check(config, fingerprint)
        if run.finished(config):
            log.info("%s holds this run, finished.", run.path)
        else:
            learner.load_photos()
            run.start(config, fingerprint)
            results = _train(learner, run, folds)
            write_json(run.path / "results.json", results | {"seconds": round(time.monotonic() - began, 1)})
        if not (run.path / "report.html").exists():
            write_report(run.path, task)
    return Results(read_json(run.path / "results.json"))


def _train(learner: Learner, run: RunFolder, folds: list[Split]) -> Record:
    config, task, split = learner.config, learner.task, learner.task.split
    chosen: Record = {"epoch": config.train.epochs, "calibration": config.train.calibration, "temperature": 1.0}
    validation = validate(learner, run, folds) if folds else {}
    chosen |= validation

    def on_test(state: State, history: list[Record]) -> Record:
        """The protocol `paper` looks at the test photos after each epoch, but chooses nothing by them."""
        if config.train.protocol != "paper":
            return {}
        return learner.score(split, state.params, context).metrics(chosen["calibration"])

    model = learner.model.clone(**{key: chosen[key] for key in RIDGES[0] if key in chosen})
    context, params, history = learner.context(split, model), {"model": {}}, list[Record]()
    if learner.trains:
        state, history = train(learner, run, "final", split, context, chosen["epoch"], on_test)
        params = state.params
    else:
        run.log("final", history)

    classifier = Classifier(
        model=model,
        variables={"params": params["model"], "constants": context.constants},
        table=task.table,
        seen=task.seen(split),
        calibration=chosen["calibration"],
        temperature=chosen["temperature"],
        image_size=config.data.image_size,
        backbone=learner.backbone,
    )
    if "backbone" in params:
        tuned = dataclasses.replace(learner.backbone, params=params["backbone"], tuned=True)
        classifier = dataclasses.replace(classifier, backbone=tuned)
    save(classifier, run.path / "model")

    if len(split.test):
        scored = learner.score(split, params, context)
        save_scores(run.path / "scores.safetensors", scored, split, classifier.calibration)
        results: Record = scored.metrics(classifier.calibration) | {"scored_on": "test"}
    else:
        results = {key: validation[key] for key in Results.METRICS} | {"scored_on": "validation"}
    results |= {
        "data": describe(config.data),
        "backbone": config.backbone.name,
        "image_size": config.data.image_size,
        "protocol": config.train.protocol,
        "epochs": len(history),
        "calibration": classifier.calibration,
    }
    if validation:
        results["validation"] = validation
    if config.train.protocol == "paper" and history:
        by_h, by_acc = (max(history, key=lambda record, key=key: record[key]) for key in ("H", "acc"))  # type: ignore[misc]
        best = {key: by_h[key] for key in ("epoch", "U", "S", "H")}
        results["best_test_epoch"] = best | {"acc": by_acc["acc"], "acc_epoch": by_acc["epoch"]}
    return results
