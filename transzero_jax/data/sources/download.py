"""Fetching and unpacking a benchmark's archives."""

import dataclasses
import gzip
import hashlib
import http.client
import tarfile
import tempfile
import time
import urllib.error
import urllib.request
import zipfile
import zlib
from pathlib import Path
from ssl import SSLError

from transzero_jax.errors import InputError, cause
from transzero_jax.parallel.threads import progress

PAUSES = (1, 2, 4, 8, 15)  # seconds before each new try. They start over whenever more of the file arrives.


@dataclasses.dataclass(frozen=True)
class Archive:
    """A download that unpacks in `folder` of the data root, and yields `provides` there."""

    url: str
    folder: str
    provides: str
    md5: str | None = None


def ensure(archive: Archive, root: Path) -> None:
    """Makes `provides` exist. What is there already is never replaced, and an archive saved by hand is kept.

    The archive is unpacked aside and then moved in, so an interruption leaves nothing that looks whole.
    """
    from filelock import FileLock

    folder, name = root / archive.folder, archive.url.rpartition("/")[2]
    if (folder / archive.provides).exists():
        return
    own, fetched, lock = root / name, root / f"{name}.download", root / f".{name}.lock"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(lock):  # runs that start together fetch it once
        if not (folder / archive.provides).exists():
            if not own.exists() and not fetched.exists():
                _download(archive, fetched, own)
            with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=folder) as aside:
                if fault := _unpack(own if own.exists() else fetched, Path(aside), archive):
                    fetched.unlink(missing_ok=True)
                    raise InputError(
                        f"{own} {fault}. Put a whole copy of {archive.url} in its place."
                        if own.exists()
                        else f"The download of {name} {fault}. Run again, or save {archive.url} as {own}."
                    )
                _move_in(Path(aside), folder, last=Path(aside, archive.provides))
            fetched.unlink(missing_ok=True)
        lock.unlink(missing_ok=True)


def _download(archive: Archive, target: Path, by_hand: Path) -> None:
    """Goes on from what an earlier try or an earlier run has fetched."""
    partial, version = target.with_suffix(".partial"), target.with_suffix(".version")
    partial.touch()
    pauses, most = iter(PAUSES), partial.stat().st_size
    while True:
        try:
            _fetch_rest(archive.url, partial, version)
            break
        except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError, SSLError) as error:
            status = getattr(error, "code", 500)
            if status == 416:  # what is here is no start of the file that the server has
                partial.write_bytes(b"")
            if partial.stat().st_size > most:
                pauses, most = iter(PAUSES), partial.stat().st_size
            if (status < 500 and status not in (408, 416, 429)) or (pause := next(pauses, None)) is None:
                raise InputError(
                    f"The download of {by_hand.name} failed ({cause(error)}). Run again to go on from {most:,} bytes; "
                    f"or point data.root at your copy of the data, or save {archive.url} as {by_hand}."
                ) from error
            time.sleep(pause)
    partial.replace(target)
    version.unlink(missing_ok=True)


def _fetch_rest(url: str, partial: Path, version: Path) -> None:
    """`version` holds the server's tag for the file, so that parts of two versions are never joined."""
    done, headers = partial.stat().st_size, {"User-Agent": "transzero-jax"}
    if done:
        headers["Range"] = f"bytes={done}-"
        if version.exists() and (tag := version.read_text()):
            headers["If-Range"] = tag
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=60) as reply:
        done = done if reply.status == 206 else 0
        total = None if reply.length is None else done + reply.length
        with partial.open("ab" if done else "wb") as file:
            tag = reply.headers.get("ETag", "W/")
            version.write_text(reply.headers.get("Last-Modified", "") if tag.startswith("W/") else tag)
            with progress(partial.stem, total, "B", done) as bar:
                while chunk := reply.read1(1 << 20):
                    bar.update(file.write(chunk))
            if total and file.tell() < total:
                raise ConnectionError(f"the connection closed at {file.tell():,} of {total:,} bytes")


def _unpack(packed: Path, folder: Path, archive: Archive) -> str:
    """Returns what is wrong with the archive, if anything. A full disk is not its fault, and is raised."""
    label = f"unpacking {archive.url.rpartition('/')[2]}"
    if archive.md5 and packed.suffix == ".download":
        with packed.open("rb") as file:
            if hashlib.file_digest(file, "md5").hexdigest() != archive.md5:
                return "is damaged (its checksum differs)"
    try:
        if archive.url.endswith(".zip"):
            with zipfile.ZipFile(packed) as zipped:
                zipped.extractall(folder, progress(label, None, "file", over=zipped.namelist()))
        else:
            with tarfile.open(packed) as tar:
                tar.extractall(folder, progress(label, None, "file", over=tar), filter="data")
    except (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        return f"is damaged ({cause(error, 80)})"
    return "" if (folder / archive.provides).exists() else f"does not hold {archive.provides}"


def _move_in(source: Path, target: Path, last: Path) -> None:
    for entry in sorted(source.iterdir(), key=last.is_relative_to):
        if not (target / entry.name).exists():
            entry.rename(target / entry.name)
        elif entry.is_dir():
            _move_in(entry, target / entry.name, last)
