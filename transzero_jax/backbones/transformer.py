"""The parts that the vision and text transformers share."""

import functools
from collections.abc import Sequence
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from transzero_jax.nn.layers import Attention, LayerNorm, Linear

# Each is checkpointed, so that the backward pass keeps one array. Linen's exact one takes a CPU twice as long.
ACTIVATIONS = {
    "gelu": jax.checkpoint(lambda x: x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5))),
    "gelu_pytorch_tanh": jax.checkpoint(functools.partial(jax.nn.gelu, approximate=True)),
}


class Block(nn.Module):
    """Attention and a feed-forward network. With `norm_first`, the residual stream keeps its input's type."""

    heads: int
    ffn_width: int
    epsilon: float
    dtype: DTypeLike = jnp.float32
    activation: str = "gelu"
    norm_first: bool = True

    @nn.compact
    def __call__(
        self, x: Float[Array, "B N D"], bias: Float[Array, "B 1 1 N"] | None = None, tokens: slice = slice(None)
    ) -> Float[Array, "B n D"]:
        """Only `tokens` are computed. They attend to all."""

        def attend(y: Array) -> Array:
            y, weights = Attention(self.heads, dtype=self.dtype, name="attention")(y[:, tokens], y, bias)
            self.sow("intermediates", "weights", weights)
            return y

        def feed_forward(y: Array) -> Array:
            hidden = ACTIVATIONS[self.activation](Linear(self.ffn_width, self.dtype, name="expand")(y))
            return Linear(x.shape[-1], self.dtype, name="contract")(hidden)

        for i, (branch, kept) in enumerate(((attend, tokens), (feed_forward, slice(None)))):
            norm = LayerNorm(self.epsilon, self.dtype, name=f"norm{i}")
            x = x[:, kept] + branch(norm(x)) if self.norm_first else norm(x[:, kept] + branch(x))
        return x


class PatchTransformer(nn.Module):
    """What ViT and SigLIP have in common. Pixels beyond the last whole patch are left out."""

    width: int
    depth: int
    heads: int
    ffn_width: int
    patch: int
    trained_grid: int
    epsilon: float
    activation: str = "gelu"
    dtype: DTypeLike = jnp.float32
    remat: bool = False
    matrices: ClassVar = ("kernel", "wq", "wk", "wv", "wo")  # the parameters that are read only as `dtype`

    def _embed(self, pixels: Float[Array, "B S S 3"], antialias: bool = False) -> Float[Array, "B H W D"]:
        batch, p = len(pixels), self.patch
        rows, columns = pixels.shape[1] // p, pixels.shape[2] // p
        patches = pixels[:, : rows * p, : columns * p].reshape(batch, rows, p, columns, p, 3)
        x = Linear(self.width, self.dtype, name="embed")(patches.swapaxes(2, 3).reshape(batch, rows, columns, -1))
        positions = self.param("positions", nn.initializers.normal(0.02), (self.trained_grid,) * 2 + (self.width,))
        return x + _resize(positions, rows, columns, antialias)

    def _block(self, **where: object) -> Block:
        return Block(self.heads, self.ffn_width, self.epsilon, self.dtype, self.activation, **where)

    def _blocks(self, x: Float[Array, "B N D"], indices: Sequence[int]) -> Float[Array, "B N D"]:
        names, block = [f"block{i}" for i in indices], self._block(parent=None)
        if not names or self.is_mutable_collection("params") or self.is_mutable_collection("intermediates"):
            return functools.reduce(lambda x, name: self._block(name=name)(x), names, x)
        layers = [self.variables["params"][name] for name in names]
        apply = jax.jit(lambda x, params: block.apply({"params": params}, x))  # so that one is traced for all
        if not self.remat:
            return functools.reduce(apply, layers, x)
        # In a true loop, since XLA is otherwise free to compute all blocks again at once, and on a CPU does.
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *layers)
        return jax.lax.scan(jax.checkpoint(lambda x, params: (apply(x, params), None)), x, stacked)[0]


def _resize(grid: Float[Array, "G G D"], rows: int, columns: int, antialias: bool) -> Float[Array, "H W D"]:
    """PyTorch's bicubic interpolation. Only its antialiased form is the one that JAX has."""
    if grid.shape[:2] == (rows, columns):
        return grid
    if antialias:
        return jax.image.resize(grid, (rows, columns, grid.shape[-1]), "cubic")
    return jnp.einsum("hi,wj,ijd->hwd", _bicubic(len(grid), rows), _bicubic(len(grid), columns), grid)


def _bicubic(source: int, target: int, a: float = -0.75) -> Float[np.ndarray, "target source"]:
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    return np.einsum("tk,tks->ts", weights, np.eye(source)[taps.clip(0, source - 1)]).astype(np.float32)
