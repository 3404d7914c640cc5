"""A stage's training state on disk, through Orbax. It is plain arrays, so any devices can resume it."""

import contextlib
import logging
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from transzero_jax.errors import InputError, cause
from transzero_jax.files import read_json, write_json
from transzero_jax.training.step import State

log = logging.getLogger(__name__)


@contextlib.contextmanager
def _manager(folder: Path) -> Iterator[tuple[Any, Any]]:
    """Orbax's argument types, and a manager that keeps the last two saves and waits for no other host."""
    import orbax.checkpoint as ocp

    folder.mkdir(parents=True, exist_ok=True)
    options = ocp.CheckpointManagerOptions(
        max_to_keep=2,
        create=False,
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,
        multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
    )
    with ocp.CheckpointManager(folder.absolute(), options=options) as manager:
        yield ocp.args, manager


def _checksum(state: State) -> int:
    return sum(zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(state))


def _size(save: Path) -> int:
    return sum(path.stat().st_size for path in (save / "state").rglob("*") if path.is_file())


def save(folder: Path, state: State, progress: Any) -> None:
    """Writes the state, and `progress` beside it as JSON."""
    state = jax.device_get(state)
    notes = {"progress": progress, "checksum": _checksum(state)}
    needed = 1.1 * sum(leaf.nbytes for leaf in jax.tree.leaves(state)) + 2**21
    mend = "Free some space, and repeat the command to go on."
    folder.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(folder).free < needed:  # Orbax's threads would each report it, at length
        raise InputError(f"{folder} cannot be written (the disk is full). {mend}")
    try:
        with _manager(folder) as (args, manager):
            items = args.Composite(state=args.StandardSave(state._asdict()), notes=args.JsonSave(notes))
            manager.save(step := int(state.step), args=items)
        write_json(folder / f"{step}/size.json", {"bytes": _size(folder / str(step))})
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} cannot be written ({cause(error)}). {mend}") from error


def restore(folder: Path, like: State) -> tuple[State, Any] | None:
    """The newest save that is whole. A damaged one is moved aside."""
    steps = sorted((int(path.name) for path in folder.glob("*") if path.name.isdigit()), reverse=True)
    for step in steps:
        try:
            # Of a save that was cut short, each of TensorStore's threads would print a traceback.
            if (size := folder / f"{step}/size.json").exists() and read_json(size)["bytes"] != _size(size.parent):
                raise ValueError("wrong size")
            with _manager(folder) as (args, manager):
                target = args.StandardRestore(jax.device_get(like)._asdict())
                saved = manager.restore(step, args=args.Composite(state=target, notes=args.JsonRestore()))
            state = State(**saved["state"])
            if _checksum(state) != saved["notes"]["checksum"]:
                raise ValueError("wrong checksum")
            return state, saved["notes"]["progress"]
        except Exception as error:  # Orbax and TensorStore report damage by many kinds of error
            damaged, aside = folder / str(step), folder.with_name(f"damaged-{folder.name}-{step}")
            log.warning("%s is damaged (%s). It is now %s, and is passed over.", damaged, type(error).__name__, aside)
            shutil.rmtree(aside, ignore_errors=True)
            damaged.rename(aside)
    return None
