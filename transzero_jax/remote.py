"""Run folders in a bucket, such as gs://. A run works in a local copy, and sends what has changed."""

import contextlib
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transzero_jax.errors import InputError, cause
from transzero_jax.files import atomic, cache_home

_OWNER = ".owner"


def is_remote(place: object) -> bool:
    return "://" in str(place)


@contextlib.contextmanager
def reach(url: str) -> Iterator[tuple[Any, str]]:
    """The file system of `url`, and its path there."""
    import fsspec

    try:
        files, path = fsspec.url_to_fs(url, auto_mkdir=True) if url.startswith("file:") else fsspec.url_to_fs(url)
        files.invalidate_cache()
        yield files, path.rstrip("/")
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"{url} needs a library that is missing. For gs://, install the extra [gcs].") from error
    except Exception as error:  # each kind of bucket has its own errors
        raise InputError(f"{url} cannot be reached ({cause(error)}). Check its name, and your access to it.") from error


def _copy_of(url: str, purpose: str) -> Path:
    return cache_home() / purpose / hashlib.sha256(url.rstrip("/").encode()).hexdigest()[:16]


def _download(url: str, folder: Path, leave: tuple[str, ...] = ()) -> None:
    """Makes `folder` hold what `url` does, but for names that begin with one of `leave`."""
    for entry in folder.glob("[!.]*"):
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    with reach(url) as (files, root):
        for name in (path.removeprefix(f"{root}/") for path in files.find(root)):
            if not (name.startswith((".", "/", *leave)) or name.endswith("/") or ".." in name.split("/")):
                with atomic(folder / name) as partial:
                    files.get_file(f"{root}/{name}", str(partial))


def readable(place: str | os.PathLike[str]) -> Path:
    """A local path as it is, or a fresh copy of a remote folder without its checkpoints."""
    if not is_remote(place):
        return Path(place).expanduser()
    _download(str(place), folder := _copy_of(str(place), "downloads"), ("checkpoints/", "tensorboard/"))
    return folder


class Mirror:
    """A bucket has no locks, and a pre-empted run could not free one. So the newest run owns the folder,
    and an older one stops before it sends anything more."""

    def __init__(self, url: str) -> None:
        self.url, self.folder, self._token = url, _copy_of(url, "runs"), uuid.uuid4().hex.encode()
        self._sent: dict[str, tuple[int, int]] = {}

    def _stamps(self) -> dict[str, tuple[int, int]]:
        stats = {
            path.relative_to(self.folder).as_posix(): path.stat() for path in self.folder.rglob("*") if path.is_file()
        }
        return {name: (stat.st_mtime_ns, stat.st_size) for name, stat in stats.items() if not name.startswith(".")}

    def pull(self) -> None:
        _download(self.url, self.folder, ("tensorboard/",))
        self._sent = self._stamps()

    def claim(self) -> None:
        with reach(self.url) as (files, root):
            files.pipe_file(f"{root}/{_OWNER}", self._token)

    def push(self) -> None:
        """Old checkpoints go only once the new have arrived, and results.json, which ends a run, arrives last."""
        stamps = self._stamps()
        changed = [name for name, stamp in stamps.items() if self._sent.get(name) != stamp]
        with reach(self.url) as (files, root):
            if files.cat_file(f"{root}/{_OWNER}") != self._token:
                raise InputError(f"{self.url} was taken over by a newer run. Let that one finish.")
            for name in sorted(changed, key=lambda name: (name != "run.json", name == "results.json")):
                files.put_file(str(self.folder / name), f"{root}/{name}")
            for name in self._sent.keys() - stamps.keys():
                files.rm_file(f"{root}/{name}")
        self._sent = stamps
