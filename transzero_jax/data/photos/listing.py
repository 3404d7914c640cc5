"""The files in a folder or a zip, and which of them are photos."""

import dataclasses
import glob
import logging
import os
import re
import threading
import zipfile
import zlib
from pathlib import Path
from typing import Any, NoReturn

from transzero_jax.data.images import Photo
from transzero_jax.errors import InputError, cause, some

MAX_UNPACKED = 500_000_000  # of one file in a zip, and of a whole zip that expands over MAX_EXPANSION times
MAX_EXPANSION = 100
_PHOTO = re.compile(r"\.(jpe?g|jpe|jfif|png|webp|bmp|tiff?|gif|avif|ppm|pgm|heic|heif|hif)$", re.IGNORECASE)
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|....ftyp(hei[cx]|mif1|avif)", re.DOTALL)
_TIFF_OR_BMP = (b"II*\0", b"MM\0*", b"BM")  # raw files and text can start so too, but they have a suffix

Place = tuple[str, ...]  # a file's folders and name, below the root
Files = dict[Place, Any]


@dataclasses.dataclass(frozen=True, slots=True)
class Zipped:
    """A file in a zip, which is read where it lies."""

    archive: zipfile.ZipFile
    entry: zipfile.ZipInfo
    name: str
    lock: Any

    def read_bytes(self, most: int = MAX_UNPACKED) -> bytes:
        try:
            with self.lock, self.archive.open(self.entry) as file:
                return file.read(min(most, self.entry.file_size + 1))
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"{self} cannot be unpacked ({cause(error)}). Make the zip again.") from error

    def __str__(self) -> str:
        return f"{self.archive.filename}/{self.name}"


def list_files(root: Path) -> Files:
    """The files at any depth of a folder or a zip, without hidden ones. A folder's own files come first."""
    files = _in_folder(root) if root.is_dir() else _in_zip(root)
    return dict(sorted(files.items(), key=lambda item: (item[0][:-1], item[0][-1])))


def _hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in ("__macosx", "@eadir", "thumbs.db", "desktop.ini", "icon\r")


def _in_folder(root: Path) -> Files:
    def refuse(error: OSError) -> NoReturn:
        raise InputError(f"{error.filename} cannot be listed ({error.strerror}). Check its permissions.") from error

    files: Files = {}
    visited = set()
    for parent, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        folder, real = Path(parent), os.path.realpath(parent)
        place = folder.relative_to(root).parts
        # Two classes may link to one folder, but a link back into a folder of its own leads nowhere new.
        if any((place[:depth], real) in visited for depth in (0, 1)):
            folders.clear()
            continue
        visited.add((place[:1], real))
        folders[:] = sorted(name for name in folders if not _hidden(name))
        files |= {(*place, name): folder / name for name in names if not _hidden(name)}
    return files


def _in_zip(path: Path) -> Files:
    try:
        archive, lock = zipfile.ZipFile(path), threading.Lock()
    except (zipfile.BadZipFile, OSError, NotImplementedError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a zip ({cause(error)}). Give a folder, or a whole zip.") from error
    sizes = [entry.file_size for entry in archive.infolist()]
    if max(sizes, default=0) > MAX_UNPACKED or sum(sizes) > max(MAX_UNPACKED, MAX_EXPANSION * path.stat().st_size):
        raise InputError(
            f"{path} expands to {sum(sizes):,} bytes. The limit is {MAX_UNPACKED:,} for a file in it, and "
            f"{MAX_EXPANSION} times the zip's size for all. If you trust it, unpack it and give the folder."
        )
    files = {}
    for entry in archive.infolist():
        name = entry.filename.replace("\\", "/")
        if not entry.flag_bits & 0x800:  # macOS writes UTF-8 without saying so
            utf8 = name.encode("cp437", "replace").decode(errors="replace")
            name = name if "\ufffd" in utf8 else utf8
        place = tuple(part for part in name.split("/") if part not in ("", "."))
        if ".." in place or re.match(r"/.|[A-Za-z]:/", name):
            raise InputError(
                f"{path} holds {name[:80]!r}, a path that leaves its folder. Zip the photos' folder again."
            )
        if entry.flag_bits & 1:
            raise InputError(f"{path} has a password. Unpack it, and give the folder.")
        if place and not name.endswith("/") and not any(map(_hidden, place)):
            files[place] = Zipped(archive, entry, "/".join(place), lock)
    return files


def is_photo(file: Path | Zipped) -> bool:
    """By its suffix, or else by its first bytes. One that cannot be opened counts, so that reading it says why."""
    if _PHOTO.search(file.name):
        return True
    if isinstance(file, Zipped):
        start = file.read_bytes(16)
    elif file.exists() and not file.is_file():
        return False
    else:
        try:
            with file.open("rb") as opened:
                start = opened.read(16)
        except OSError:
            return True
    return bool(_SIGNATURE.match(start)) or (start.startswith(_TIFF_OR_BMP) and not Path(file.name).suffix)


def photos_in(root: Path) -> list[Photo]:
    """The photos at any depth of a folder or a zip. Other files are named in the log."""
    return _only_photos(root, list(list_files(root).values()))


def _only_photos(root: object, files: list[Any]) -> list[Photo]:
    chosen = list(map(is_photo, files))
    if others := [file.name for file, photo in zip(files, chosen, strict=True) if not photo]:
        logging.getLogger(__name__).warning("%s: left out, as not photos: %s.", root, some(others))
    return [file for file, photo in zip(files, chosen, strict=True) if photo]


def expand(name: str | os.PathLike[str]) -> list[Photo]:
    """The photos that a file, a folder, a zip or a glob stands for. One that finds none stands for itself."""
    path = Path(name).expanduser()
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
    files: dict[Any, None] = {}
    for match in matches:
        many = match.is_dir() or (match == path and match.suffix.lower() == ".zip")
        files |= dict.fromkeys(list_files(match).values() if many else [match])
    return [path] if list(files) == [path] else _only_photos(name, list(files)) or [path]
