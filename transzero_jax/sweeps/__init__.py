"""Running many trials, with as few compilations and passes over the data as their settings allow."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import os
import re
import traceback
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from transzero_jax import files
from transzero_jax.config.settings import used
from transzero_jax.errors import InputError, Preempted, cause
from transzero_jax.methods.vaegan import FVAEGAN
from transzero_jax.parallel import devices, hosts
from transzero_jax.pipeline.inputs import Inputs
from transzero_jax.pipeline.tasks import task_of
from transzero_jax.sweeps.plan import read_plan
from transzero_jax.sweeps.spread import spread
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
    Hosts that JAX has joined divide the trials, and each gives its devices their own.
    """
    folder = files.locate(workdir or f"runs/{Path(file).stem}")
    plan = read_plan(Path(file).expanduser(), folder, config, overrides or {})
    hosts.by_writer(check_folder)(folder)
    trials = [trial for trials in plan.trials.values() for trial in trials]
    trainings = sorted(_grouped(trials, "scoring"), key=lambda trials: _key(trials[0], "traced", "scoring"))
    trainings = _part(trainings, *_shard(shard))
    lanes, jobs = _lanes(_part(trainings, hosts.number(), hosts.count()))
    if hosts.count() == len(lanes) == 1:
        for job in jobs:
            _run(job, callbacks)
        return summarise(plan, folder)

    _check_shared(folder)
    _extract([trial for trial in itertools.chain(*trainings) if not trial.error])
    spread([functools.partial(_run, job) for job in jobs], lanes, callbacks)
    for errors in hosts.agreed(lambda: [trial.error and str(trial.error) for trial in trials]):
        for trial, error in zip(trials, errors, strict=True):
            trial.error = InputError(error) if error else trial.error
    return Summary(**hosts.by_writer(lambda: dataclasses.asdict(summarise(plan, folder)))())


def _part(items: list[Any], index: int, count: int) -> list[Any]:
    return items[index * len(items) // count : (index + 1) * len(items) // count]


def _lanes(trainings: list[list[Trial]]) -> tuple[list[Sequence[Any]], list[list[Trial]]]:
    """This host's devices in lanes, and its trials in jobs, each of which is one pass over the data.

    All devices work together on a lone job, and where a backbone is fine-tuned, which needs their memory.
    """
    own, jobs = devices.own(), _jobs(trainings)
    if len(own) == 1 or len(jobs) < 2 or any(job[0].method.config.backbone.finetune for job in jobs):
        return [own], jobs
    parts = (_part(trainings, i, len(own)) for i in range(len(own)))
    return [[device] for device in own], sorted((job for part in parts for job in _jobs(part)), key=len, reverse=True)


def _jobs(trainings: list[list[Trial]]) -> list[list[Trial]]:
    groups = _grouped([trial for trial in itertools.chain(*trainings) if not trial.error], "traced", "scoring")
    return [job for group in groups for job in ([[trial] for trial in group] if _runs_alone(group[0]) else [group])]


def _check_shared(folder: Any) -> None:
    """On disks of their own, the hosts' trials would be missing from the summary."""
    if hosts.count() == 1:
        return
    mark = folder / hosts.by_writer(lambda: f".{uuid.uuid4().hex}")()
    hosts.by_writer(files.write_bytes)(mark, b"")
    seen = hosts.agreed(mark.exists)
    hosts.by_writer(mark.unlink)()
    if not all(seen):
        raise InputError(
            f"{folder} is not the same folder on all hosts. Give a --workdir in a bucket or a shared disk."
        )


def _extract(trials: list[Trial]) -> None:
    """All devices of all hosts fill the feature caches first, or else each lane would extract the same photos."""
    finished = hosts.by_writer(lambda: [trial.run.is_finished() for trial in trials])()
    pending = [trial for trial, done in zip(trials, finished, strict=True) if not done]

    def key(trial: Trial) -> str:
        return repr(
            [
                x
                for x in used(trial.method.flat).items()
                if x[0].startswith(("data.", "backbone.", "blend.", "precision"))
            ]
        )

    for trial in {key(trial): trial for trial in pending}.values():
        with contextlib.suppress(InputError, OSError):  # the trial meets it again, and reports it
            _fill(trial)


def _fill(trial: Trial) -> None:
    """The first host downloads what is absent. A fault on any host reaches all, so they stay in step."""
    inputs = functools.cache(lambda: Inputs(trial.method, task_of(trial.method.flat), trial.pinned))
    hosts.by_writer(lambda: bool(inputs()))()
    hosts.agreed(hosts.alone()(lambda: bool(inputs())))
    for cache in filter(None, (inputs().cache, inputs().language_cache)):
        cache.fill()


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
