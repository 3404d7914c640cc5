"""The geometry prior that the encoder subtracts (Eq. 1-6)."""

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float

from transzero_jax.layers.basic import Linear


class Geometry(nn.Module):
    """G of Eq. 4. It depends on no image, and on two cells only through their distance."""

    kind: str = "sinusoids"

    @nn.compact
    def __call__(self, rows: int, columns: int) -> Float[Array, "R R"]:
        r = _log_distances(rows, columns)
        embedded = _sinusoids(r) if self.kind == "sinusoids" else nn.relu(Linear(64, name="embed")(r))
        by_distance = nn.relu(Linear(1, name="project")(embedded))[..., 0]
        # Two small products spread the table over all pairs; a gather's gradient is a slow scatter.
        pairs = (_distances(rows) @ by_distance @ _distances(columns).T).reshape(rows, rows, columns, columns)
        return pairs.swapaxes(1, 2).reshape(rows * columns, -1)


def _distances(n: int) -> Float[np.ndarray, "n*n n"]:
    """|i - j| for each pair, one-hot."""
    return np.eye(n, dtype=np.float32)[np.abs(np.subtract.outer(range(n), range(n))).ravel()]


def _log_distances(rows: int, columns: int) -> Float[np.ndarray, "rows columns 2"]:
    """r of Eq. 6, clamped where two cells share a row or a column."""
    logs = (np.log(np.maximum(np.arange(n) / (n + 1), 1e-3)) for n in (rows, columns))
    return np.stack(np.meshgrid(*logs, indexing="ij"), -1)


def _sinusoids(r: Float[np.ndarray, "rows columns 2"]) -> Float[np.ndarray, "rows columns 64"]:
    """The released embedding: r, and two zeros for the equal cell sizes, at 8 frequencies."""
    r = np.concatenate([r, np.zeros_like(r)], -1)
    angles = (r[..., None] * 100 / 1000 ** (np.arange(8) / 8)).reshape(*r.shape[:2], 32)
    return np.concatenate([np.sin(angles), np.cos(angles)], -1).astype(np.float32)
