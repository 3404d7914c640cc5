"""The feature augmentation encoder (Eq. 1-9)."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from transzero_jax.nn.layers import Attention, Dropout, FeedForward, LayerNorm, Linear, Stack


class GeometryEncoder(Stack):
    """Self-attention among an image's regions, less a prior on their distance (Eq. 1-9).

    Attributes:
        layers, heads, ffn_width, dropout, dtype, attention_fn: as in any transformer.
        geometry: "sinusoids" as released, "learnt" as in Eq. 4, or "none".

    Example:
        memory, variables = GeometryEncoder().init_with_output(key, regions)  # [B,H,W,D] -> [B,H*W,D]
    """

    geometry: str = "sinusoids"

    @nn.compact
    def __call__(self, regions: Float[Array, "B H W D"], deterministic: bool = True) -> Float[Array, "B R D"]:
        batch, rows, columns, width = regions.shape
        x, bias = regions.reshape(batch, rows * columns, width), None
        if self.layers and self.geometry != "none":
            bias = -Geometry(self.geometry, name="geometry")(rows, columns)
        drop = Dropout(self.dropout, deterministic)
        for i in range(self.layers):
            # As released, the weights' dropout has a fixed rate, and two residuals come from `x`.
            attention = Attention(self.heads, 0.1, self.dtype, self.attention_fn, name=f"attention{i}")
            z, _ = attention(x, x, bias, deterministic)
            z = LayerNorm(dtype=self.dtype, name=f"inner_norm{i}")(x + drop(z))
            z = LayerNorm(dtype=self.dtype, name=f"outer_norm{i}")(x + drop(z))
            x = FeedForward(self.ffn_width, self.dropout, self.dtype, name=f"ffn{i}")(z, deterministic)
        return x


class Geometry(nn.Module):
    """G of Eq. 4. It depends on no image, and on two cells only through their distance."""

    kind: str = "sinusoids"

    @nn.compact
    def __call__(self, rows: int, columns: int) -> Float[Array, "R R"]:
        r = [(down, across) for down in _log_distances(rows) for across in _log_distances(columns)]
        if self.kind == "sinusoids":
            embedded = jnp.array([_sinusoids(*pair) for pair in r])
        else:
            embedded = nn.relu(Linear(64, name="embed")(jnp.array(r)))
        by_distance = nn.relu(Linear(1, name="project")(embedded)).reshape(rows, columns)
        # Two small products spread the table over all pairs; a gather's gradient is a slow scatter.
        pairs = (_distances(rows) @ by_distance @ _distances(columns).T).reshape(rows, rows, columns, columns)
        return pairs.swapaxes(1, 2).reshape(rows * columns, -1)


def _distances(n: int) -> Float[Array, "n*n n"]:
    """|i - j| for each pair, one-hot."""
    return nn.one_hot(jnp.abs(jnp.arange(n)[:, None] - jnp.arange(n)).ravel(), n)


def _log_distances(n: int) -> list[float]:
    """r of Eq. 6, clamped where two cells share a row or a column."""
    return [math.log(max(distance / (n + 1), 1e-3)) for distance in range(n)]


def _sinusoids(down: float, across: float) -> list[float]:
    """The released embedding: r, and two zeros for the equal cell sizes, at 8 frequencies."""
    angles = [r * 100 / 1000 ** (k / 8) for r in (down, across, 0, 0) for k in range(8)]
    return [*map(math.sin, angles), *map(math.cos, angles)]
