"""The one training loop. It takes one trial, or several in step, through a stage, and resumes them."""

import contextlib
import itertools
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from transzero_jax import runtime
from transzero_jax.data.task import Split
from transzero_jax.parallel import hosts
from transzero_jax.parallel.threads import chunks, lagged, prefetch, progress
from transzero_jax.training.learner import Learner
from transzero_jax.training.run_folder import Record
from transzero_jax.training.trial import Course

SAVE_SECONDS = 60
Assess = Callable[[list[Course]], list[Record]]
_polls = itertools.count()


def train(learner: Learner, split: Split, courses: list[Course], assess: Assess | None = None) -> None:
    """Trains until each course is done. An epoch's record has its mean losses, and what `assess` adds."""
    for course in courses:
        course.resume()
    if not (pending := [course for course in courses if not course.done]):
        return
    runtime.release_memory()
    steps, save_at = len(learner.order(split, 0)), time.monotonic() + SAVE_SECONDS
    total, first = max(c.epochs for c in pending) * steps, min(int(c.state.step) for c in pending)
    with _Sigterm() as sigterm, progress(courses[0].stage, total, "step", first) as bar:
        while pending := [course for course in courses if not course.done]:
            # Resumed trials may stand at different steps. The hindmost go first, until they meet the next.
            epoch, start = min(course.position for course in pending)
            stop = min(
                (step for e, step in (c.position for c in pending) if e == epoch and step > start), default=steps
            )
            now = [course for course in pending if course.position == (epoch, start)]
            batches = learner.order(split, epoch)[start:stop]
            _advance(learner, split, now, batches, bar, sigterm, save_at)

            if ended := [course for course in now if len(course.losses) == steps and not course.trial.error]:
                for course, record in zip(ended, assess(ended) if assess else [{}] * len(ended), strict=True):
                    course.end_epoch(record)
                shown = {k: v for k, v in ended[0].history[-1].items() if k in ("epoch", "loss/total", "H")}
                bar.set_postfix(shown, refresh=False)
            began = time.monotonic()
            for course in now:
                if sigterm.arrived or began > save_at or course.done:
                    course.save()
            if began > save_at:  # saving takes at most a twentieth of the time
                save_at = time.monotonic() + SAVE_SECONDS * max(1, (time.monotonic() - began) / 3)
            if sigterm.arrived:
                raise SystemExit(128 + signal.SIGTERM)


def _advance(
    learner: Learner,
    split: Split,
    courses: list[Course],
    batches: np.ndarray,
    bar: Any,
    sigterm: "_Sigterm",
    until: float,
) -> None:
    """Steps through `batches`, `until` that time or a SIGTERM. Courses of equal numbers are trained once."""
    keys = [course.numbers.identity for course in courses]
    distinct = dict(zip(keys, courses, strict=True))
    dispatcher, groups = learner.dispatcher, chunks(batches, learner.dispatcher.steps)
    dispatcher.load([c.state for c in distinct.values()], [c.numbers for c in distinct.values()], courses[0].context)

    def dispatch() -> Iterator[tuple[int, Any]]:
        parts = [(group, hosts.share(learner.rows(group))) for group in groups]
        for count, batch in prefetch(lambda part: (len(part[0]), learner.batch(split, *part[1].T)), parts):
            yield count, dispatcher.advance(batch, count)
            bar.update(count)
            if sigterm.poll() or time.monotonic() > until or failed:
                return

    losses: list[list[dict[str, float]]] = [[] for _ in distinct]
    failed = False
    for count, terms in lagged(dispatch()):  # reads a call's losses only once the next is under way
        values = np.reshape(list(jax.device_get(terms).values()), (len(terms), dispatcher.slots, -1))[..., :count]
        for slot, own in enumerate(losses):
            own += [dict(zip(terms, step, strict=True)) for step in values[:, slot].T.tolist()]
        failed = not np.isfinite(values[:, : len(losses)]).all()
    outcomes = dict(zip(distinct, zip(dispatcher.unload(), losses, strict=True), strict=True))
    for course, key in zip(courses, keys, strict=True):
        state, steps = outcomes[key]
        course.take(state if course is distinct[key] else jax.tree.map(lambda x: x.copy(), state), steps)


class _Sigterm(contextlib.ExitStack):
    """Notes a SIGTERM. With several hosts, JAX's runtime catches it on any, and has all stop at one step."""

    arrived = False

    def __enter__(self) -> "_Sigterm":
        if hosts.count() == 1 and threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "arrived", True))
            self.callback(signal.signal, signal.SIGTERM, previous or signal.SIG_DFL)
        return self

    def poll(self) -> bool:
        if hosts.count() > 1 and multihost_utils.reached_preemption_sync_point(next(_polls)):
            self.arrived = True
        return self.arrived
