"""The one training loop. It trains a stage of a run, and resumes it from its checkpoints."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from transzero_jax.data.streams import prefetch, progress
from transzero_jax.data.task import Split
from transzero_jax.errors import InputError
from transzero_jax.training.checkpoints import Checkpoints
from transzero_jax.training.learner import Learner
from transzero_jax.training.run_folder import Record, RunFolder
from transzero_jax.training.step import Context, State

SAVE_SECONDS = 60


def train(
    learner: Learner,
    run: RunFolder,
    stage: str,
    split: Split,
    context: Context,
    epochs: int,
    assess: Callable[[State, list[Record]], Record] = lambda state, history: {},
    done: Callable[[list[Record]], bool] = lambda history: False,
) -> tuple[State, list[Record]]:
    """Trains for `epochs`, or until `done`. Each epoch's record has its mean losses and what `assess` adds."""
    state, steps = learner.initial_state(), len(learner.batches(split, 0))
    with contextlib.closing(Checkpoints(run.path / "checkpoints" / stage)) as checkpoints, _sigterm() as terminated:
        state, saved = checkpoints.restore(state) or (state, {"epochs": [], "steps": []})
        history, losses, saved_at = saved["epochs"], saved["steps"], time.monotonic()
        run.log(stage, history)

        def save() -> None:
            nonlocal saved_at
            checkpoints.save(state, {"epochs": list(history), "steps": _fetch(losses, stage)})
            saved_at = time.monotonic()

        with progress(stage, epochs * steps, "step", int(state.step)) as bar:
            while len(history) < epochs and not done(history):
                batches = learner.batches(split, len(history))[len(losses) :]
                for batch in prefetch(lambda photos: learner.batch(split, photos), batches):
                    state, terms = learner.step(state, batch, context)
                    losses[-1:] = [*_fetch(losses[-1:], stage), terms]  # waits for the step before, not this one
                    bar.update()
                    if terminated.is_set() or time.monotonic() - saved_at > SAVE_SECONDS:
                        save()
                    if terminated.is_set():
                        raise SystemExit(128 + signal.SIGTERM)
                losses = _fetch(losses, stage)
                means = {f"loss/{name}": float(np.mean([terms[name] for terms in losses])) for name in losses[0]}
                record = {"stage": stage, "epoch": len(history) + 1, "step": int(state.step)} | means
                history.append(record | assess(state, history))
                losses = []
                run.log(stage, history)
                bar.set_postfix(
                    {k: v for k, v in history[-1].items() if k in ("epoch", "loss/total", "H")}, refresh=False
                )
        save()
    return state, history


def _fetch(losses: list[Any], stage: str) -> list[dict[str, float]]:
    """Steps' loss terms as floats. One that is not finite stops the run."""
    fetched = [{name: float(value) for name, value in terms.items()} for terms in jax.device_get(losses)]
    for name in (name for terms in fetched for name, value in terms.items() if not math.isfinite(value)):
        raise InputError(
            f"The loss term {name} is not finite in stage {stage}; the last good checkpoint is kept. "
            "Lower train.learning_rate, in a new --workdir."
        )
    return fetched


@contextlib.contextmanager
def _sigterm() -> Iterator[threading.Event]:
    """An event that SIGTERM sets, where this thread may catch signals."""
    event = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda *_: event.set())
            stack.callback(signal.signal, signal.SIGTERM, previous or signal.SIG_DFL)
        yield event
