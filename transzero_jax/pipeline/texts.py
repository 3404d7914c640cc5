"""A SigLIP's vectors of texts, each kept on disk once it is made."""

import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from transzero_jax.backbones import Backbone, siglip
from transzero_jax.backbones.vectors import unit
from transzero_jax.files import cache_home, write_bytes
from transzero_jax.parallel import devices


def text_vectors(backbone: Backbone, texts: Sequence[str]) -> Float[np.ndarray, "N D"]:
    """Of unit length, or zero for an empty text."""
    width, dtype = backbone.network.module.width, devices.compute_dtype(backbone.precision)
    folder = cache_home() / "features" / f"texts-{backbone.fingerprint[:16]}-{dtype}"
    paths = {text: folder / f"{hashlib.sha256(ascii(text).encode()).hexdigest()[:32]}.f32" for text in texts if text}
    found = {text: np.frombuffer(path.read_bytes(), np.float32) for text, path in paths.items() if path.exists()}
    if missing := [text for text in paths if text not in found]:
        readable = [text.encode(errors="replace").decode() for text in missing]
        for text, vector in zip(missing, siglip.encode(backbone.files, readable, backbone.precision), strict=True):
            found[text] = unit(vector).astype(np.float32)
            write_bytes(paths[text], found[text].tobytes())
    return np.array([found[text] if text else np.zeros(width) for text in texts], np.float32).reshape(-1, width)
