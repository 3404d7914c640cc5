"""The one training loop."""

import contextlib
from collections.abc import Sequence

from transzero_jax.parallel.threads import progress
from transzero_jax.process import release_memory
from transzero_jax.training.callbacks import Callback, Checkpoint, Evaluate, Log
from transzero_jax.training.stage import Stage
from transzero_jax.training.trainer import Trainer


def train(
    trainer: Trainer, stages: list[Stage], callbacks: Sequence[Callback], evaluate: Evaluate | None = None
) -> None:
    """Trains until each stage is done. A single run has one; a sweep's move in step, and read each batch once."""
    checkpoint, log = Checkpoint(), Log()
    with contextlib.ExitStack() as stack:
        for callback in (checkpoint, log, *callbacks):
            stack.enter_context(callback.around(stages))
        if not (pending := [stage for stage in stages if not stage.done]):
            return
        release_memory()
        steps = int(pending[0].context.epoch_steps)
        total, first = max(s.epochs for s in pending) * steps, min(int(s.state.step) for s in pending)
        bar = stack.enter_context(progress(pending[0].name, total, "step", first))
        hooks = [evaluate or Callback(), log, checkpoint, *callbacks]

        def should_pause(steps_taken: int) -> bool:
            bar.update(steps_taken)
            return True in [hook.should_pause() for hook in hooks]  # every one is asked

        while pending := [stage for stage in stages if not stage.done]:
            moved = trainer.advance(pending, should_pause)
            for hook in hooks:
                hook.on_pause(moved)
            last = moved[0].history[-1] if moved[0].history else {}
            bar.set_postfix({key: last[key] for key in ("epoch", "loss/total", "H") if key in last}, refresh=False)
