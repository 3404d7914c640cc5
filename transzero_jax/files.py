"""Files on a disk or in a bucket, written so that an interruption never leaves half of one."""

import contextlib
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transzero_jax.errors import InputError, cause

if TYPE_CHECKING:
    import numpy as np

PathLike = str | os.PathLike[str]


def cache_home() -> Path:
    """The folder for what can be made again: features, the demo's photos, compiled programs."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "transzero_jax"
    return Path(os.environ.get("TRANSZERO_CACHE") or default).expanduser().absolute()


def is_remote(place: object) -> bool:
    return "://" in str(place) and not str(place).startswith("file://")


def bare(name: str) -> str:
    """A name that may be shown to others: of a path that leads out of the working folder, only its last part."""
    return Path(name).name if Path(name).is_absolute() or name.startswith(("~", "..")) else name


def relative_names(names: Sequence[str]) -> list[str]:
    """Names that may be shown to others: paths that lead out of the working folder, from the folder that they share."""
    outside = {name: os.path.abspath(os.path.expanduser(name)) for name in names if bare(name) != name}
    shared = os.path.commonpath(list(map(os.path.dirname, outside.values()))) if outside else ""
    return [os.path.relpath(outside[name], shared) if name in outside else name for name in names]


def locate(place: PathLike) -> Any:
    """A path object for a local path, or for one in a bucket."""
    if not is_remote(place):
        return Path(str(place).removeprefix("file://")).expanduser()
    from etils import epath

    if not str(place).startswith(("gs://", "s3://")):
        raise InputError(f"{place} is a kind of address that is not supported. Give a folder, gs:// or s3://.")
    try:
        (path := epath.Path(place)).exists()
    except Exception as error:  # each kind of bucket has its own errors
        fix = "Install the extra [gcs], or s3fs" if isinstance(error, ImportError) else "Check its name and your access"
        raise InputError(f"{place} cannot be reached ({cause(error)}). {fix}.") from error
    return path


def local(place: PathLike, purpose: str) -> Path:
    """A path that cannot be in a bucket."""
    if is_remote(place):
        raise InputError(f"{place} is in a bucket, and {purpose} must be on a disk. Give a local path.")
    return locate(place)


def new_folder(place: PathLike) -> Any:
    """A path that holds nothing yet."""
    if (path := locate(place)).exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{place} exists already. Give a new folder.")
    return path


def keep_foreign(path: Any, mark: bytes, fix: str) -> None:
    """Refuses to write over a file that lacks the `mark` which this package's own have."""
    if path.exists() and mark not in path.read_bytes():
        raise InputError(f"{path} exists, and was not written by this command. {fix}")


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a local name to write to, which becomes `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Any, content: bytes) -> None:
    if not is_remote(path):
        with atomic(Path(path)) as partial:
            partial.write_bytes(content)
        return
    try:
        path.write_bytes(content)  # an object appears only once it is whole
    except Exception as error:  # each kind of bucket has its own errors
        raise InputError(f"{path} cannot be written ({cause(error)}). Check your access, and repeat.") from error


def copy(source: Any, target: Any) -> None:
    """Copies a file between disks and buckets."""
    if not is_remote(target):
        with atomic(Path(target)) as partial, source.open("rb") as given, partial.open("wb") as made:
            shutil.copyfileobj(given, made)
    else:
        write_bytes(target, source.read_bytes())


def fetched(folder: Any) -> Path:
    """A flat folder on a disk: itself, or a copy of a bucket's that is named by its files' contents."""
    if not is_remote(folder):
        return Path(folder)
    contents = {path.name: path.read_bytes() for path in sorted(folder.iterdir())}
    digest = hashlib.sha256(repr([(name, hashlib.sha256(x).digest()) for name, x in contents.items()]).encode())
    for name, content in contents.items():
        write_bytes(cache_home() / "downloads" / digest.hexdigest()[:16] / name, content)
    return cache_home() / "downloads" / digest.hexdigest()[:16]


def write_json(path: Any, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=1) + "\n").encode())


def read_json(path: Any) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} cannot be read as JSON ({error}). Restore it from a copy.") from error


def write_tensors(path: Any, tensors: Mapping[str, Any]) -> None:
    import numpy as np
    import safetensors.numpy

    write_bytes(path, safetensors.numpy.save({name: np.asarray(x, order="C") for name, x in tensors.items()}))


def read_tensors(path: Any, prefix: str = "", skip: str = "") -> "dict[str, np.ndarray]":
    """Those tensors of a safetensors file whose names have `prefix`, without it, but for the one named `skip`."""
    import safetensors.numpy

    def wanted(name: str) -> bool:
        return name.startswith(prefix) and name != prefix + skip

    try:
        if is_remote(path):
            tensors = safetensors.numpy.load(path.read_bytes())
            return {name.removeprefix(prefix): x for name, x in tensors.items() if wanted(name)}
        with safetensors.safe_open(path, "np") as file:
            return {name.removeprefix(prefix): file.get_tensor(name) for name in filter(wanted, file.keys())}
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is not a whole safetensors file ({error}). Copy or download it again.") from error
