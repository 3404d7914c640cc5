"""Running many trials, with as few compilations and passes over the data as their settings allow."""

import itertools
import logging
import os
import re
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from transzero_jax import files
from transzero_jax.config.settings import used
from transzero_jax.errors import InputError, Preempted, cause
from transzero_jax.methods.vaegan import FVAEGAN
from transzero_jax.sweeps.plan import read_plan
from transzero_jax.sweeps.summary import Summary, check_folder, summarise
from transzero_jax.training.callbacks import Callback
from transzero_jax.training.protocol import run_trials
from transzero_jax.training.stage import Trial

log = logging.getLogger(__name__)


def sweep(
    file: files.PathLike,
    workdir: files.PathLike | None = None,
    config: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    shard: str | None = None,
    callbacks: Sequence[Callback] = (),
) -> Summary:
    """Runs the trials of `file`, or goes on with them, each in a run's folder under `workdir`.

    `config` replaces the file's, and `overrides` apply to every trial whose method reads them. A `shard`
    "I/N" runs only its part. A trial that fails leaves its traceback in error.txt, and the others go on.
    """
    folder = files.locate(workdir or f"runs/{Path(file).stem}")
    plan = read_plan(Path(file).expanduser(), folder, config, overrides or {})
    check_folder(folder)
    trainings = _grouped([trial for trials in plan.trials.values() for trial in trials], "scoring")
    trainings.sort(key=lambda trials: _key(trials[0], "traced", "scoring"))
    index, count = _shard(shard)
    mine = trainings[index * len(trainings) // count : (index + 1) * len(trainings) // count]
    for group in _grouped([trial for trial in itertools.chain(*mine) if not trial.error], "traced", "scoring"):
        for trials in [[trial] for trial in group] if _runs_alone(group[0]) else [group]:
            _run(trials, callbacks)
    return summarise(plan, folder)


def _run(trials: list[Trial], callbacks: Sequence[Callback]) -> None:
    log.info("Running %s", ", ".join(trial.method.config.name for trial in trials))
    try:
        run_trials(trials, callbacks=callbacks)
    except Preempted:
        raise
    except Exception as error:  # one trial's fault, such as too little memory, must not end the rest
        for trial in trials:
            trial.error = trial.error or error
    for trial in trials:
        kept = trial.run.path / "error.txt"
        if trial.error and not isinstance(trial.error, InputError):
            files.write_bytes(kept, "".join(traceback.format_exception(trial.error)).encode(errors="replace"))
            trial.error = InputError(f"{type(trial.error).__name__}: {cause(trial.error, 400)} (see {kept})")
        elif not trial.error and kept.exists():
            kept.unlink()


def _key(trial: Trial, *roles: str) -> str:
    free = trial.method.with_role(*roles)
    return repr([item for item in used(trial.method.flat).items() if item[0] not in free])


def _grouped(trials: list[Trial], *roles: str) -> list[list[Trial]]:
    """Trials whose settings are all equal, but for those with these roles."""
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(_key(trial, *roles), []).append(trial)
    return list(groups.values())


def _runs_alone(trial: Trial) -> bool:
    method = trial.method
    return method.config.backbone.finetune or isinstance(method, FVAEGAN) or not method.trains


def _shard(shard: str | None) -> tuple[int, int]:
    if not shard and "SLURM_ARRAY_TASK_COUNT" in os.environ:
        task, first, step, count = (
            int(os.environ.get(f"SLURM_ARRAY_TASK_{x}", 1)) for x in ("ID", "MIN", "STEP", "COUNT")
        )
        shard = f"{(task - first) // step}/{count}"
    if not (parts := re.fullmatch(r"(\d+)/(\d+)", shard or "0/1")) or int(parts[1]) >= int(parts[2]):
        raise InputError(f"The shard cannot be {shard!r}. Give --shard I/N, with I from 0 to N - 1.")
    return int(parts[1]), int(parts[2])
