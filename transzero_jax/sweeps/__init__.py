"""Running many trials, with as few compilations and passes over the data as their settings allow."""

import itertools
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transzero_jax.config.defaults import flatten
from transzero_jax.errors import InputError, cause
from transzero_jax.sweeps.plan import read_plan
from transzero_jax.sweeps.summary import Summary, summarise
from transzero_jax.training.protocol import run_trials
from transzero_jax.training.trial import Trial

log = logging.getLogger(__name__)
# Settings that the compiled step takes as arguments, and those that it does not read.
_NUMBERS = {
    *("seed", "train.epochs", "train.learning_rate", "train.weight_decay", "train.momentum"),
    *(f"loss.{term}" for term in ("ace", "sc", "ar", "vat", "f_scl", "p_scl", "transductive")),
}
_EVALUATION = {
    *("name", "train.calibration", "train.patience"),
    *(f"model.{key}" for key in ("alpha", "prototype_weight", "feature_ridge", "class_ridge", "class_sharpness")),
}


def sweep(
    file: str | os.PathLike[str],
    workdir: str | os.PathLike[str] | None = None,
    config: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    shard: str | None = None,
) -> Summary:
    """Runs the trials of `file`, or goes on with them, each in a run's folder under `workdir`.

    `config` replaces the file's, and `overrides` apply to every trial. A `shard` "I/N" runs only its part.
    """
    folder = str(workdir or f"runs/{Path(file).stem}").rstrip("/")
    plan = read_plan(Path(file).expanduser(), folder, config, overrides or {})
    trainings = _grouped([trial for trials in plan.trials.values() for trial in trials], _EVALUATION)
    trainings.sort(key=lambda trials: _key(trials[0], _NUMBERS | _EVALUATION))
    index, count = _shard(shard)
    mine = trainings[index * len(trainings) // count : (index + 1) * len(trainings) // count]
    for group in _grouped(list(itertools.chain(*mine)), _NUMBERS | _EVALUATION):
        for trials in [[trial] for trial in group] if _runs_alone(group[0]) else [group]:
            log.info("Running %s", ", ".join(trial.config.name for trial in trials))
            try:
                run_trials(trials)
            except Exception as error:  # one trial's fault, such as too little memory, must not end the rest
                kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
                for trial in trials:
                    trial.error = InputError(kind + cause(error, 400))
    return summarise(plan, folder)


def _key(trial: Trial, but: set[str]) -> str:
    return repr([item for item in flatten(trial.config.to_dict()).items() if item[0] not in but])


def _grouped(trials: list[Trial], but: set[str]) -> list[list[Trial]]:
    """Trials whose settings are all equal, `but` for these."""
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(_key(trial, but), []).append(trial)
    return list(groups.values())


def _runs_alone(trial: Trial) -> bool:
    config = trial.config
    return bool(config.backbone.finetune or config.generator.kind != "none" or config.model.kind == "eszsl")


def _shard(shard: str | None) -> tuple[int, int]:
    if not shard and "SLURM_ARRAY_TASK_COUNT" in os.environ:
        task, first, step, count = (
            int(os.environ.get(f"SLURM_ARRAY_TASK_{x}", 1)) for x in ("ID", "MIN", "STEP", "COUNT")
        )
        shard = f"{(task - first) // step}/{count}"
    if not (parts := re.fullmatch(r"(\d+)/(\d+)", shard or "0/1")) or int(parts[1]) >= int(parts[2]):
        raise InputError(f"The shard cannot be {shard!r}. Give --shard I/N, with I from 0 to N - 1.")
    return int(parts[1]), int(parts[2])
