"""Which code ran, and on what."""

import contextlib
import importlib.metadata
import json
import subprocess
from pathlib import Path
from typing import Any

import jax

from transzero_jax.version import VERSION

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")


def provenance() -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {
        "versions": {"transzero_jax": VERSION} | versions,
        "commit": _commit(),
        "devices": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
    }


def _commit() -> str | None:
    """That of the checkout that the package lies in, or of the git URL that it was installed from."""
    checkout = Path(__file__).parents[2]
    with contextlib.suppress(OSError, subprocess.CalledProcessError, ImportError, KeyError):
        if (checkout / ".git").exists():
            describe = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(describe, capture_output=True, text=True, check=True).stdout.strip()
        origin = importlib.metadata.distribution("transzero-jax").read_text("direct_url.json")
        return json.loads(origin or "{}")["vcs_info"]["commit_id"]
    return None
