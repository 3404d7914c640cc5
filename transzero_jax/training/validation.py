"""Choosing the epoch count, the calibration and the temperature on held-out training classes."""

import itertools

import numpy as np

from transzero_jax.data.task import Split
from transzero_jax.evaluation.calibration import fit_calibration, fit_temperature
from transzero_jax.evaluation.metrics import Scored
from transzero_jax.evaluation.stored import save_scores
from transzero_jax.parallel import hosts
from transzero_jax.training.learner import Learner
from transzero_jax.training.loop import train
from transzero_jax.training.run_folder import Record
from transzero_jax.training.trial import Course, Trial

# What ESZSL chooses among, where a trained model chooses among epochs.
RIDGES = [
    {"feature_ridge": f, "class_ridge": c}
    for f, c in itertools.product((0.004, 0.016, 0.06, 0.25, 1.0, 4.0), (0.06, 0.2, 0.6))
]


def validate(learner: Learner, trials: list[Trial], folds: list[Split]) -> None:
    """Gives each trial the candidate with the best AUSUC, which needs no calibration, and its means over the folds."""
    histories: dict[Trial, list[list[Record]]] = {trial: [] for trial in trials}
    for i, fold in enumerate(folds, 1):
        for course in _fold(learner, [trial for trial in trials if not trial.error], f"validation-{i}", fold):
            histories[course.trial].append(course.history)
    for trial in (trial for trial in trials if not trial.error):
        # Of equals, the last: the loss still falls where accuracy has no more to show.
        candidates = reversed(list(zip(*histories[trial], strict=False)))
        best = max(candidates, key=lambda records: sum(record["AUSUC"] for record in records))
        fitted = ("acc", "U", "S", "H", "AUSUC", "calibration", "temperature")
        trial.validation = {
            **{key: best[0][key] for key in ("epoch", *RIDGES[0]) if key in best[0]},
            **{key: float(np.mean([record[key] for record in best])) for key in fitted},
            "folds": len(folds),
            "held_out_classes": int((~learner.task.seen(folds[0])).sum()),
        }


def _fold(learner: Learner, trials: list[Trial], stage: str, split: Split) -> list[Course]:
    """Courses with a record for each candidate. The first fold's best scores are stored for the report."""

    def record(course: Course, parts: tuple[tuple[np.ndarray, Scored], ...]) -> Record:
        scores, scored = np.concatenate([scores for scores, _ in parts]), Scored.join([scored for _, scored in parts])
        calibration = fit_calibration(scored)
        metrics = scored.metrics(calibration)
        is_best = all(metrics["AUSUC"] >= earlier["AUSUC"] for earlier in course.history)
        if stage == "validation-1" and is_best and hosts.is_writer():
            save_scores(course.trial.run.path / "validation.safetensors", scored, split, calibration)
        return metrics | {"calibration": calibration, "temperature": fit_temperature(scores, scored, calibration)}

    def scores(courses: list[Course]) -> "zip[tuple]":
        return zip(*learner.scores(split, [learner.trained(course) for course in courses]), strict=True)

    if not trials:
        return []
    if not learner.trains:
        courses = learner.start(trials * len(RIDGES), split, stage, [learner.model.clone(**r) for r in RIDGES])
        for ridges, parts in zip(RIDGES, scores(courses), strict=True):
            courses[0].history.append({"stage": stage} | ridges | record(courses[0], parts))
        trials[0].run.log(stage, courses[0].history)
        return courses[:1]
    courses = learner.start(trials, split, stage)
    for course in courses:
        course.patience = course.trial.config.train.patience
    train(learner, split, courses, lambda ended: list(map(record, ended, scores(ended))))
    return courses
