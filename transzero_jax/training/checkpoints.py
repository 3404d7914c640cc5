"""A stage's training state on disk, through Orbax."""

import logging
import shutil
from pathlib import Path
from typing import Any

import jax

from transzero_jax.training.step import State

log = logging.getLogger(__name__)


class Checkpoints:
    """The last two saves. Each holds the state, and beside it the stage's history as JSON."""

    def __init__(self, folder: Path) -> None:
        import orbax.checkpoint as ocp

        self._ocp, self.folder = ocp, folder.absolute()
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(self.folder, options=options)

    def save(self, state: State, history: Any) -> None:
        """Returns once the state is copied off the devices; the rest goes on in the background."""
        args = self._ocp.args
        items = args.Composite(state=args.StandardSave(state._asdict()), history=args.JsonSave(history))
        self._manager.save(int(state.step), args=items)

    def restore(self, like: State) -> tuple[State, Any] | None:
        """The newest save that is whole, on the devices of `like`. A damaged one is moved aside."""
        args = self._ocp.args
        target = jax.tree.map(self._ocp.utils.to_shape_dtype_struct, like._asdict())
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                items = args.Composite(state=args.StandardRestore(target), history=args.JsonRestore())
                saved = self._manager.restore(step, args=items)
                return State(**saved["state"]), saved["history"]
            except Exception as error:  # Orbax and TensorStore report damage by many kinds of error
                damaged = self.folder / str(step)
                aside = self.folder.with_name(f"damaged-{self.folder.name}-{step}")
                log.warning(
                    "%s is damaged (%s). It is now %s, and is passed over.", damaged, type(error).__name__, aside
                )
                shutil.rmtree(aside, ignore_errors=True)
                damaged.rename(aside)
                self._manager.reload()
        return None

    def close(self) -> None:
        self._manager.close()
