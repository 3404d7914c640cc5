"""One config's progress: through a whole run, and through one stage of it."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from transzero_jax import runtime
from transzero_jax.errors import InputError
from transzero_jax.models import Model
from transzero_jax.parallel import hosts
from transzero_jax.training import checkpoints
from transzero_jax.training.run_folder import Record, RunFolder
from transzero_jax.training.step import Context, Numbers, State


@dataclasses.dataclass(eq=False)
class Trial:
    """A trial that fails gets an `error`, and those beside it go on."""

    config: ConfigDict
    run: RunFolder
    validation: Record = dataclasses.field(default_factory=dict)
    error: InputError | None = None


@dataclasses.dataclass(eq=False)
class Course:
    """`history` has a record for each finished epoch, and `losses` the terms of each step since."""

    trial: Trial
    stage: str
    model: Model
    context: Context
    numbers: Numbers
    state: State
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

    def take(self, state: State, losses: list[dict[str, float]]) -> None:
        """Moves on by some steps, unless they went wrong."""
        self.state, self.losses = state, self.losses + losses
        broken = [f"loss term {name}" for terms in losses for name in terms if not math.isfinite(terms[name])]
        if broken or not _finite(state.params):
            self.trial.error = InputError(
                f"The {[*broken, 'gradient'][0]} is not finite in stage {self.stage}; the last good checkpoint is "
                "kept. Lower train.learning_rate, in a new --workdir."
            )

    def end_epoch(self, assessment: Record) -> None:
        means = {f"loss/{name}": float(np.mean([terms[name] for terms in self.losses])) for name in self.losses[0]}
        record = {"stage": self.stage, "epoch": len(self.history) + 1, "step": int(self.state.step)}
        self.history, self.losses = [*self.history, record | means | assessment], []
        self.trial.run.log(self.stage, self.history)

    def save(self) -> None:
        if hosts.is_writer() and not self.trial.error and self.saved != self.position:
            checkpoints.save(self.trial.run.path / "checkpoints" / self.stage, self.state, [self.history, self.losses])
            self.trial.run.publish()
        self.saved = self.position

    def resume(self) -> None:
        """Takes up the last checkpoint, which the first host reads for all."""

        @hosts.by_writer
        def read() -> Any:
            folder = self.trial.run.path / "checkpoints" / self.stage
            self.state, progress = checkpoints.restore(folder, self.state) or (self.state, None)
            return progress

        if progress := read():
            self.history, self.losses = progress
            self.state, self.saved = runtime.replicate(hosts.from_writer(self.state)), self.position
        self.trial.run.log(self.stage, self.history)


@jax.jit
def _finite(tree: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
