"""What happens between steps: evaluation, logging, checkpoints, and whatever a caller adds."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from transzero_jax.errors import Preempted
from transzero_jax.parallel import hosts
from transzero_jax.training.stage import Stage

SAVE_SECONDS = 60.0
PREEMPTED = "Stopped by a SIGTERM, and saved. Repeat the command to go on."


class Callback:
    """A subclass overrides the hooks that it needs, for most just `on_epoch_end`. Every host calls them.

    A sweep that gives each device its own trials calls them from a thread for each.

    Example:
        class Print(tz.Callback):
            def on_epoch_end(self, stage):
                print(stage.history[-1])  # {"stage": "final", "epoch": 3, "step": 216, "loss/total": 1.2, ...}
    """

    @contextlib.contextmanager
    def around(self, stages: list[Stage]) -> Iterator[None]:
        """The training of a stage happens inside this. A sweep has several in step, one for each trial."""
        yield

    def should_pause(self) -> bool:
        """Asked after every step. Training always pauses at the end of an epoch."""
        return False

    def on_pause(self, stages: list[Stage]) -> None:
        """Given the stages that have just moved on."""
        for stage in _at_epoch_end(stages):
            self.on_epoch_end(stage)

    def on_epoch_end(self, stage: Stage) -> None:
        """The epoch's record is `stage.history[-1]`."""


class Evaluate(Callback):
    """Adds to an epoch's record what `measure(stage, result)` gives. `score` makes all stages' results in one pass."""

    def __init__(self, score: Callable[[list[Stage]], list[Any]], measure: Callable[[Stage, Any], Any]) -> None:
        self.score, self.measure = score, measure

    def on_pause(self, stages: list[Stage]) -> None:
        if ended := _at_epoch_end(stages):
            for stage, result in zip(ended, self.score(ended), strict=True):
                with stage.trial.guard():
                    stage.history[-1] |= self.measure(stage, result)


class Log(Callback):
    """Writes metrics.jsonl and TensorBoard's file."""

    @contextlib.contextmanager
    def around(self, stages: list[Stage]) -> Iterator[None]:
        for stage in stages:
            self.on_epoch_end(stage)
        yield

    def on_epoch_end(self, stage: Stage) -> None:
        stage.trial.run.log(stage.name, stage.history)


class Checkpoint(Callback):
    """Resumes each stage, and saves it every minute and at its end. Saving takes at most a twentieth of the time."""

    @contextlib.contextmanager
    def around(self, stages: list[Stage]) -> Iterator[None]:
        for stage in stages:
            with stage.trial.guard():
                stage.resume()
        self.stages, self.due = stages, time.monotonic() + SAVE_SECONDS
        yield

    def should_pause(self) -> bool:
        return time.monotonic() > self.due

    def on_pause(self, stages: list[Stage]) -> None:
        began = time.monotonic()
        for stage in self.stages if began > self.due else [stage for stage in stages if stage.done]:
            stage.save()
        if began > self.due:
            self.due = time.monotonic() + SAVE_SECONDS * max(1, (time.monotonic() - began) / 3)


class SaveAndStop(Callback):
    """Once `asked()` is true after a step, it saves and raises `Preempted`. All hosts wait for the save."""

    def __init__(self, asked: Callable[[], bool]) -> None:
        self.asked, self.arrived = asked, False

    @contextlib.contextmanager
    def around(self, stages: list[Stage]) -> Iterator[None]:
        self.stages = stages
        yield
        self.on_pause([])

    def should_pause(self) -> bool:
        if self.asked():
            self.arrived = True
        return self.arrived

    def on_pause(self, stages: list[Stage]) -> None:
        if self.arrived:
            self._save()
            raise Preempted(PREEMPTED)

    @hosts.by_writer
    def _save(self) -> None:
        for stage in self.stages:
            stage.save()
        for stage in self.stages:
            stage.trial.run.checkpoints(stage.name).wait()


class SaveOnSigterm(SaveAndStop):
    """Saves when a SIGTERM arrives during training, and raises `Preempted`. The commands use it.

    With several hosts, JAX catches the signal on any of them. All stop at one step, and wait for the save.
    """

    def __init__(self) -> None:
        super().__init__(hosts.preempted)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        self.arrived = False
        with contextlib.ExitStack() as stack:
            if hosts.count() == 1 and threading.current_thread() is threading.main_thread():
                previous = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "arrived", True))
                stack.callback(signal.signal, signal.SIGTERM, previous or signal.SIG_DFL)
            yield

    @contextlib.contextmanager
    def around(self, stages: list[Stage]) -> Iterator[None]:
        with super().around(stages), self.listening():
            yield


def _at_epoch_end(stages: list[Stage]) -> list[Stage]:
    return [stage for stage in stages if not stage.losses and not stage.trial.error]
