"""Fetching and unpacking a benchmark's archives."""

import dataclasses
import tarfile
import tempfile
import zipfile
from pathlib import Path

from transzero_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Archive:
    """A download that unpacks in `folder` of the data root, and yields `provides` there."""

    url: str
    folder: str
    provides: str
    checksum: str | None = None


def ensure(archive: Archive, root: Path) -> None:
    """Makes `provides` exist. What is there already is never replaced.

    The archive is unpacked aside and then moved in, so an interruption leaves nothing that looks whole.
    """
    folder = root / archive.folder
    if (folder / archive.provides).exists():
        return
    import pooch

    name = archive.url.rpartition("/")[2]
    packed, own_copy = root / name, (root / name).exists()
    try:
        if not own_copy:
            downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=1 << 20, timeout=60)
            pooch.get_logger().setLevel("WARNING")
            pooch.retrieve(archive.url, archive.checksum, name, root, downloader=downloader)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{folder / archive.provides} is missing, and the download failed ({type(error).__name__}). "
            f"Point data.root at your copy, or save {archive.url} as {packed} and run again."
        ) from error

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=folder) as aside:
        _unpack(packed, Path(aside))
        if not Path(aside, archive.provides).exists():
            raise InputError(f"{packed} does not hold {archive.provides}. Delete it, and run again.")
        _move_in(Path(aside), folder, last=Path(aside, archive.provides))
    if not own_copy:
        packed.unlink()


def _unpack(packed: Path, folder: Path) -> None:
    from tqdm.auto import tqdm

    try:
        if packed.suffix == ".zip":
            with zipfile.ZipFile(packed) as zipped:
                zipped.extractall(folder, tqdm(zipped.namelist(), f"unpacking {packed.name}", unit="file"))
        else:
            with tarfile.open(packed) as tar:
                tar.extractall(folder, tqdm(tar, f"unpacking {packed.name}", unit="file"), filter="data")
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        raise InputError(f"{packed} is damaged ({str(error).splitlines()[0]}). Delete it, and run again.") from error


def _move_in(source: Path, target: Path, last: Path) -> None:
    for entry in sorted(source.iterdir(), key=last.is_relative_to):
        if not (target / entry.name).exists():
            entry.rename(target / entry.name)
        elif entry.is_dir():
            _move_in(entry, target / entry.name, last)
