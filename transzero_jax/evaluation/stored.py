"""A run's outcome for each photo, kept so that its report needs no second evaluation."""

import dataclasses
from pathlib import Path

import numpy as np

from transzero_jax.data.task import Split
from transzero_jax.evaluation.metrics import Scored
from transzero_jax.files import read_tensors, write_tensors


def save_scores(path: Path, scored: Scored, split: Split, calibration: float) -> None:
    about = {"photos": split.test, "classes": split.classes, "calibration": np.float64(calibration)}
    write_tensors(path, dataclasses.asdict(scored) | about)


def load_scores(path: Path) -> tuple[Scored, np.ndarray, np.ndarray, float]:
    """The outcomes, the indices of their photos and of their classes in the task, and the calibration."""
    saved = read_tensors(path)
    scored = Scored(*(saved[field.name] for field in dataclasses.fields(Scored)))
    return scored, saved["photos"], saved["classes"], float(saved["calibration"])
