"""Choosing the epoch count or the candidate, the calibration and the temperature on held-out training classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from transzero_jax.data.task import Split
from transzero_jax.evaluation.calibration import fit_calibration, fit_temperature
from transzero_jax.evaluation.metrics import Scored
from transzero_jax.evaluation.stored import save_scores
from transzero_jax.parallel import hosts
from transzero_jax.runs.folder import Record
from transzero_jax.training.callbacks import Callback, Evaluate
from transzero_jax.training.loop import train
from transzero_jax.training.stage import Stage, Trial
from transzero_jax.training.trainer import Trainer

_FITTED = ("acc", "U", "S", "H", "AUSUC", "calibration", "temperature")


def validate(trainer: Trainer, trials: list[Trial], folds: list[Split], callbacks: Sequence[Callback]) -> None:
    """Gives each trial the choice with the best AUSUC, which needs no calibration, and its means over the folds."""
    histories: dict[Trial, list[list[Record]]] = {trial: [] for trial in trials}
    for i, fold in enumerate(folds, 1):
        if alive := [trial for trial in trials if not trial.error]:
            for stage in _fold(trainer, alive, f"validation-{i}", fold, callbacks):
                histories[stage.trial].append(stage.history)
    for trial in (trial for trial in trials if not trial.error):
        # Of equals, the last: the loss still falls where accuracy has no more to show.
        choices = reversed(list(zip(*histories[trial], strict=False)))
        best = max(choices, key=lambda records: sum(record["AUSUC"] for record in records))
        trial.validation = {
            **{key: best[0][key] for key in ("epoch", "settings") if key in best[0]},
            **{key: float(np.mean([record[key] for record in best])) for key in _FITTED},
            "folds": len(folds),
            "held_out_classes": int((~trainer.task.seen(folds[0])).sum()),
        }


def _fold(trainer: Trainer, trials: list[Trial], name: str, split: Split, callbacks: Sequence[Callback]) -> list[Stage]:
    """A stage for each trial, with a record for each epoch or candidate."""

    def score(stages: list[Stage]) -> list[Any]:
        return list(zip(*trainer.scores(split, [trainer.trained(stage) for stage in stages]), strict=True))

    if trainer.method.trains:
        stages = trainer.start([(trial, trial.method) for trial in trials], split, name)
        for stage in stages:
            stage.patience = stage.method.config.train.patience
        train(trainer, stages, callbacks, Evaluate(score, _measure))
        return stages
    (trial,), candidates = trials, trainer.method.candidates
    first, *_ = stages = trainer.start([(trial, trial.method.replace(given)) for given in candidates], split, name)
    for settings, batches in zip(candidates, score(stages), strict=True):
        first.history.append({"stage": name, "settings": settings} | _measure(first, batches))
    trial.run.log(name, first.history)
    return [first]


def _measure(stage: Stage, batches: Sequence[tuple[np.ndarray, Scored]]) -> Record:
    """The first fold's best scores are stored for the report."""
    scores, scored = np.concatenate([scores for scores, _ in batches]), Scored.join([scored for _, scored in batches])
    calibration = fit_calibration(scored)
    metrics = scored.metrics(calibration)
    is_best = all(metrics["AUSUC"] >= earlier.get("AUSUC", 0) for earlier in stage.history)
    if stage.name == "validation-1" and is_best and hosts.is_writer():
        stage.trial.run.guard()
        save_scores(stage.trial.run.path / "validation.safetensors", scored, stage.split, calibration)
    return metrics | {"calibration": calibration, "temperature": fit_temperature(scores, scored, calibration)}
