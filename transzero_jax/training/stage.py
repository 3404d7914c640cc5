"""One config's progress: through a whole run, and through one stage of it."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from transzero_jax.blend import Blend
from transzero_jax.data.task import Split
from transzero_jax.errors import InputError
from transzero_jax.methods import Method, method_of
from transzero_jax.parallel import devices, hosts
from transzero_jax.runs.folder import Record, RunFolder
from transzero_jax.training.step import Context, TrainState


class Trial:
    """A run of some settings, or of those that its folder began with. One that fails gets an `error`."""

    def __init__(self, flat: dict[str, Any], run: RunFolder) -> None:
        self.run, self.method, self.pinned = run, method_of(flat), None
        self.validation: Record = {}
        self.blend: Blend | None = None
        self.findings: Record = {}
        self.error: Exception | None = None
        with self.guard():
            flat, self.pinned = run.settle(flat)
            self.method = method_of(flat)

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """A fault inside ends this trial alone, and those beside it go on."""
        try:
            yield
        except InputError as error:
            self.error = self.error or error


@dataclasses.dataclass(eq=False)
class Stage:
    """One training of a trial, on a validation fold or on the whole task. Callbacks are given these.

    Attributes:
        name: "validation-1", "validation-2" and so on, or "final".
        method: with the run's settings as `method.config`.
        state: the `TrainState`. Its arrays are used up by the next step, so copy what you keep.
        history: a record for each finished epoch: "stage", "epoch", "step", each "loss/...", and any scores.
        losses: the terms of each step since.
    """

    trial: Trial
    name: str
    split: Split
    method: Method
    context: Context
    state: TrainState
    epochs: int
    patience: float = math.inf
    history: list[Record] = dataclasses.field(default_factory=list)
    losses: list[dict[str, float]] = dataclasses.field(default_factory=list)
    saved: tuple[int, int] = (0, 0)

    @property
    def position(self) -> tuple[int, int]:
        """The epoch that is under way, and its next step."""
        return len(self.history), len(self.losses)

    @property
    def done(self) -> bool:
        scores = [record.get("AUSUC") or 0 for record in self.history] or [0]
        since_best = len(scores) - 1 - np.argmax(scores)
        return bool(self.trial.error or len(self.history) >= self.epochs or since_best >= self.patience)

    def take(self, state: TrainState, losses: list[dict[str, float]]) -> None:
        """Moves on by some steps, unless they went wrong, and closes the epoch if they were its last."""
        self.state, self.losses = state, self.losses + losses
        broken = [f"loss term {name}" for terms in losses for name in terms if not math.isfinite(terms[name])]
        if broken or not _finite(state.params):
            self.trial.error = InputError(
                f"The {[*broken, 'gradient'][0]} is not finite in stage {self.name}; the last good checkpoint is "
                "kept. Lower train.learning_rate, in a new --workdir."
            )
        elif len(self.losses) == self.context.epoch_steps:
            means = {f"loss/{name}": float(np.mean([terms[name] for terms in self.losses])) for name in self.losses[0]}
            self.history.append({"stage": self.name, "epoch": len(self.history) + 1, "step": int(state.step)} | means)
            self.losses = []

    def save(self) -> None:
        """Begins a checkpoint, unless there is one of this step."""
        if hosts.is_writer() and not self.trial.error and self.saved != self.position:
            progress = [list(self.history), list(self.losses)]
            self.trial.run.checkpoints(self.name).save(int(self.state.step), self.state, progress)
        self.saved = self.position

    def resume(self) -> None:
        """Takes up the last checkpoint, which the first host reads for all."""

        @hosts.by_writer
        def read() -> Any:
            self.state, progress = self.trial.run.checkpoints(self.name).restore(self.state) or (self.state, None)
            return progress

        if progress := read():
            self.history, self.losses = progress
            self.state, self.saved = devices.replicate(hosts.from_writer(self.state)), self.position


@jax.jit
def _finite(tree: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
