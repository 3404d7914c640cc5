"""Choosing the epoch count, the calibration and the temperature on held-out training classes."""

import itertools

import numpy as np

from transzero_jax.data.task import Split
from transzero_jax.evaluation.calibration import fit_calibration, fit_temperature
from transzero_jax.evaluation.metrics import Scored
from transzero_jax.evaluation.stored import save_scores
from transzero_jax.training.learner import Learner
from transzero_jax.training.loop import train
from transzero_jax.training.run_folder import Record, RunFolder
from transzero_jax.training.step import State

# What ESZSL chooses among, where a trained model chooses among epochs.
RIDGES = [
    {"feature_ridge": f, "class_ridge": c} for f, c in itertools.product((0.25, 1.0, 4.0, 16.0), (0.03, 0.2, 1.0))
]


def validate(learner: Learner, run: RunFolder, folds: list[Split]) -> Record:
    """The candidate with the best AUSUC, which needs no calibration, with its means over the folds."""
    histories = [_fold(learner, run, f"validation-{i}", fold, keep=i == 1) for i, fold in enumerate(folds, 1)]
    # Of equals, the last: the loss still falls where accuracy has no more to show.
    best = max(reversed(list(zip(*histories, strict=False))), key=lambda records: sum(r["AUSUC"] for r in records))
    fitted = ("acc", "U", "S", "H", "AUSUC", "calibration", "temperature")
    return {
        **{key: best[0][key] for key in ("epoch", *RIDGES[0]) if key in best[0]},
        **{key: float(np.mean([record[key] for record in best])) for key in fitted},
        "folds": len(folds),
        "held_out_classes": int((~learner.task.seen(folds[0])).sum()),
    }


def _fold(learner: Learner, run: RunFolder, stage: str, split: Split, keep: bool) -> list[Record]:
    """A record for each candidate. With `keep`, the best one's scores are stored for the report."""

    def assess(scored: Scored, earlier: list[Record]) -> Record:
        calibration = fit_calibration(scored)
        record = scored.metrics(calibration)
        if keep and all(record["AUSUC"] >= other["AUSUC"] for other in earlier):
            save_scores(run.path / "validation.safetensors", scored, split, calibration)
        return record | {"calibration": calibration, "temperature": fit_temperature(scored, calibration)}

    if not learner.trains:
        moments, history = learner.moments(split), list[Record]()
        for ridges in RIDGES:
            scored = learner.score(split, {"model": {}}, learner.context(split, learner.model.clone(**ridges), moments))
            history.append({"stage": stage} | ridges | assess(scored, history))
        run.log(stage, history)
        return history

    def assess_epoch(state: State, earlier: list[Record]) -> Record:
        return assess(learner.score(split, state.params, context), earlier)

    def stale(history: list[Record]) -> bool:
        return bool(history) and len(history) - 1 - int(np.argmax([r["AUSUC"] for r in history])) >= settings.patience

    context, settings = learner.context(split), learner.config.train
    return train(learner, run, stage, split, context, settings.epochs, assess_epoch, stale)[1]
