"""Writing files so that an interruption never leaves half of one."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transzero_jax.errors import InputError


def cache_home() -> Path:
    """The folder for what can be made again: features, the demo's photos, compiled programs."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "transzero_jax"
    return Path(os.environ.get("TRANSZERO_CACHE") or default).expanduser().absolute()


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a name to write to, which becomes `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", "utf-8")


def read_json(path: Path, newest_format: int | None = None) -> Any:
    """Reads a stored file. If it has a format version, that must be one that this release knows."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as JSON ({error}). Restore it from a copy.") from error
    if newest_format and (not isinstance(content, dict) or content.get("format") not in range(1, newest_format + 1)):
        raise InputError(f"{path} is in a format that this release does not know. Upgrade transzero_jax.")
    return content
