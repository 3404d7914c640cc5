"""A stage's training state, saved by Orbax while training goes on. It is plain arrays, so any devices can resume it.

A save counts once its notes.json, which has a checksum of each file, is there. For a run in a bucket, Orbax
writes to a local folder, and a save that could not be sent is still found there.
"""

import logging
import shutil
import uuid
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from transzero_jax import files
from transzero_jax.errors import InputError, cause
from transzero_jax.runs import formats

log = logging.getLogger(__name__)
Arrays = dict[str, np.ndarray]


class Damaged(Exception):
    """A save's files are not those that were written."""


def by_path(tree: Any) -> dict[str, Any]:
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in jax.tree.leaves_with_path(tree)}


class Checkpoints:
    """The last two saves in `folder`. For one in a bucket, `local` is where Orbax works; `guard` precedes sending."""

    def __init__(self, folder: Any, local: Path, guard: Callable[[], None] = lambda: None) -> None:
        self.folder, self.local, self.guard = folder, local.absolute(), guard
        self._saving: Any = None

    def save(self, step: int, state: Any, progress: Any) -> None:
        """Begins to write the state, with `progress` beside it as JSON. `wait` raises any fault."""
        from transzero_jax.runs import one_host

        self.wait()
        arrays, save = {path: np.array(x) for path, x in by_path(state).items()}, self.local / str(step)
        _remove(save)  # one that was cut short
        save.mkdir(parents=True)
        # Orbax's threads would each report it, at length.
        if shutil.disk_usage(save).free < 1.1 * sum(x.nbytes for x in arrays.values()) + 2**21:
            raise self._failure(OSError("the disk is full"))

        def write() -> None:
            with one_host.checkpointer(saving=True) as checkpointer:
                checkpointer.save(save / "state", {path.replace("/", ":"): x for path, x in arrays.items()})
            self._commit(save, progress)

        self._saving = (pool := ThreadPoolExecutor(1)).submit(write)
        pool.shutdown(wait=False)

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        try:
            if saving:
                saving.result()
        except InputError:
            raise
        except Exception as error:  # Orbax, TensorStore and each kind of bucket have their own
            raise self._failure(error) from error

    def _failure(self, error: BaseException) -> InputError:
        return InputError(
            f"{self.folder} cannot be written ({cause(error.__cause__ or error)}). "
            "Check the free space and your access, and repeat the command to go on."
        )

    def _commit(self, save: Path, progress: Any) -> None:
        sums = {path.relative_to(save).as_posix(): _checksum(path) for path in _files(save)}
        files.write_json(save / "notes.json", {"format": formats.FORMAT, "progress": progress, "files": sums})
        if files.is_remote(self.folder):
            self.guard()
            for name in [*sums, "notes.json"]:
                files.copy(save / name, self.folder / save.name / name)
        for folder in self._places():
            earlier = [old for old in _saves(folder) if int(old.name) < int(save.name)]
            kept = [old for old in earlier if _is_committed(old)][:1]
            for old in (old for old in earlier if old not in kept):
                _remove(old)

    def _places(self) -> list[Any]:
        return [self.local, self.folder] if files.is_remote(self.folder) else [self.local]

    def restore(self, like: Any) -> tuple[Any, Any] | None:
        """The newest whole save, in the structure of `like`, and its progress. Only a damaged one is moved aside."""
        saves = [save for folder in self._places() for save in _saves(folder) if _is_committed(save)]
        for save in sorted(saves, key=lambda save: -int(save.name)):
            try:
                arrays, progress = _read(self._fetch(save))
            except Damaged as damage:
                aside = save.parent.with_name(f"damaged-{save.parent.name}-{save.name}-{uuid.uuid4().hex[:6]}")
                log.warning("%s is damaged (%s). It is now %s, and is passed over.", save, damage, aside)
                save.rename(aside)
                continue
            except Exception as error:  # Orbax, TensorStore and each kind of bucket have their own
                raise InputError(
                    f"{save} cannot be read now ({cause(error) or type(error).__name__}), and is left as it is. "
                    "Check the memory and your access, and repeat the command."
                ) from error
            wanted = by_path(like)
            if {path: x.shape for path, x in arrays.items()} != {path: x.shape for path, x in wanted.items()}:
                raise InputError(f"{save} holds another model's or optimiser's state. Give another --workdir.")
            return jax.tree.structure(like).unflatten(arrays[path] for path in wanted), progress
        return None

    def _fetch(self, save: Any) -> Path:
        if not files.is_remote(save):
            return save
        _remove(copy := self.local / "fetched")
        for path in _files(save):
            files.copy(path, copy / str(path).removeprefix(f"{save}/"))
        return copy


def _read(save: Path) -> tuple[Arrays, Any]:
    if not (save / "notes.json").exists():
        return _read_format_1(save)
    notes = _notes(save / "notes.json")
    for name, checksum in notes["files"].items():
        if not (save / name).exists() or _checksum(save / name) != checksum:
            raise Damaged(f"{name} has changed")
    return {path.replace(":", "/"): x for path, x in _restore(save).items()}, notes["progress"]


def _read_format_1(save: Path) -> tuple[Arrays, Any]:
    """It has the size of all its files, and a checksum of the arrays."""
    notes, size = _notes(save / "notes/metadata"), save / "size.json"
    if size.exists() and _notes(size)["bytes"] != sum(path.stat().st_size for path in _files(save / "state")):
        raise Damaged("wrong size")
    try:
        arrays = _restore(save)
    except Exception as error:
        if "DATA_LOSS" in f"{error} {error.__cause__}":  # TensorStore's own checksum
            raise Damaged("wrong checksum") from error
        raise
    if sum(zlib.crc32(np.ascontiguousarray(x).data) for x in arrays.values()) != notes["checksum"]:
        raise Damaged("wrong checksum")
    return formats.renamed(arrays), notes["progress"]


def _restore(save: Path) -> Arrays:
    from transzero_jax.runs import one_host

    with one_host.checkpointer() as checkpointer:
        return {path: np.asarray(x) for path, x in by_path(checkpointer.restore(save / "state")).items()}


def _notes(path: Path) -> Any:
    try:
        return files.read_json(path)
    except InputError as error:
        raise Damaged(f"{path.name} is not JSON") from error


def _checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(2**24):
            total = zlib.crc32(block, total)
    return total


def _saves(folder: Any) -> list[Any]:
    """The newest first."""
    found = [path for path in folder.iterdir() if path.name.isdigit()] if folder.exists() else []
    return sorted(found, key=lambda path: -int(path.name))


def _is_committed(save: Any) -> bool:
    return (save / "notes.json").exists() or (save / "notes/metadata").exists()


def _files(folder: Any) -> list[Any]:
    """Unlike `rglob`, this hides no error."""
    paths = sorted(folder.iterdir()) if folder.exists() else []
    return [file for path in paths for file in (_files(path) if path.is_dir() else [path])]


def _remove(save: Any) -> None:
    """The notes go first, so that what an interruption leaves is not taken for a save."""
    for notes in (save / "notes.json", save / "notes/metadata"):
        if notes.exists():
            notes.unlink()
    if save.exists():
        save.rmtree() if files.is_remote(save) else shutil.rmtree(save)
