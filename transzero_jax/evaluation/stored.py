"""A run's scores for each photo, kept so that its report needs no second evaluation."""

from pathlib import Path

import numpy as np

from transzero_jax.backbones.hub import read_weights, write_weights
from transzero_jax.data.task import Split
from transzero_jax.evaluation.metrics import Scored


def save_scores(path: Path, scored: Scored, split: Split, calibration: float) -> None:
    arrays = {"scores": scored.scores, "labels": scored.labels, "seen": scored.seen}
    write_weights(
        path, arrays | {"photos": split.test, "classes": split.classes, "calibration": np.float32(calibration)}
    )


def load_scores(path: Path) -> tuple[Scored, np.ndarray, np.ndarray, float]:
    """The scores, the indices of their photos and of their classes in the task, and the calibration."""
    saved = read_weights(path)
    scored = Scored(saved["scores"], saved["labels"], saved["seen"])
    return scored, saved["photos"], saved["classes"], float(saved["calibration"])
