"""ViT and DINOv2, with or without register tokens, at any image size."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from transzero_jax.backbones import hub
from transzero_jax.backbones.transformer import Block
from transzero_jax.layers.basic import Features, LayerNorm, Linear


class ViT(nn.Module):
    """`pooled` is the class token. Pixels beyond the last whole patch are left out."""

    width: int
    depth: int
    heads: int
    ffn_width: int
    patch: int
    trained_grid: int
    epsilon: float
    registers: int = 0
    remat: bool = False

    @nn.compact
    def __call__(self, pixels: Float[Array, "B S S 3"]) -> Features:
        batch, p = len(pixels), self.patch
        rows, columns = pixels.shape[1] // p, pixels.shape[2] // p
        patches = pixels[:, : rows * p, : columns * p].reshape(batch, rows, p, columns, p, 3)
        x = Linear(self.width, name="embed")(patches.swapaxes(2, 3).reshape(batch, rows * columns, -1))

        init = nn.initializers.normal(0.02)
        positions = self.param("positions", init, (self.trained_grid, self.trained_grid, self.width))
        x += _resize(positions, rows, columns, antialias=self.registers > 0).reshape(-1, self.width)
        tokens = self.param("tokens", init, (1 + self.registers, self.width))
        x = jnp.concatenate([jnp.broadcast_to(tokens, (batch, *tokens.shape)), x], 1)

        sizes, (*names, last) = (self.heads, self.ffn_width, self.epsilon), [f"block{i}" for i in range(self.depth)]
        if self.remat and names and not self.is_initializing():
            # In a true loop, since XLA is otherwise free to compute all blocks again at once, and on a CPU does.
            block = jax.checkpoint(lambda x, params: (Block(*sizes, parent=None).apply({"params": params}, x), None))
            layers = jax.tree.map(lambda *leaves: jnp.stack(leaves), *(self.variables["params"][n] for n in names))
            x, _ = jax.lax.scan(block, x, layers)
        else:
            for name in names:
                x = Block(*sizes, name=name)(x)
        # The last block takes the class token apart from the regions, so a model that reads one pays for one.
        final, norm = Block(*sizes, name=last), LayerNorm(self.epsilon, name="norm")
        pooled, regions = (norm(final(x, tokens=part)) for part in (slice(1), slice(len(tokens), None)))
        return Features(regions.reshape(batch, rows, columns, -1), pooled[:, 0])


def rollout(layers: list[Float[Array, "B n N"]]) -> Float[Array, "B N"]:
    """Abnar and Zuidema's attention rollout: how much of each token reaches the class token, the last layer's row."""
    flow = (layers[-1][:, 0] / 2).at[:, 0].add(1 / 2)
    for weights in reversed(layers[:-1]):
        flow = (flow + jnp.einsum("bn,bnm->bm", flow, weights)) / 2
    return flow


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


def convert(weights: hub.Weights, config: dict[str, Any]) -> tuple[ViT, dict[str, Any]]:
    """The module and parameters for weights under the names of transformers."""
    weights = {name.removeprefix(f"{config['model_type']}."): value for name, value in weights.items()}
    kernel = weights["embeddings.patch_embeddings.projection.weight"]
    width, positions = len(kernel), weights["embeddings.position_embeddings"][0]
    grid = math.isqrt(len(positions) - 1)
    registers = weights.get("embeddings.register_tokens", np.zeros((1, 0, width), np.float32))[0]
    params: dict[str, Any] = {
        "embed": {
            "kernel": kernel.transpose(2, 3, 1, 0).reshape(-1, width),
            "bias": weights["embeddings.patch_embeddings.projection.bias"],
        },
        "positions": positions[1:].reshape(grid, grid, width),
        "tokens": np.concatenate([weights["embeddings.cls_token"][0] + positions[:1], registers]),
        "norm": hub.norm(weights, "layernorm"),
    }
    depth = config["num_hidden_layers"]
    params |= {f"block{i}": _block(weights, f"encoder.layer.{i}") for i in range(depth)}
    module = ViT(
        width=width,
        depth=depth,
        heads=config["num_attention_heads"],
        ffn_width=len(params["block0"]["expand"]["bias"]),
        patch=kernel.shape[-1],
        trained_grid=grid,
        epsilon=config["layer_norm_eps"],
        registers=len(registers),
    )
    return module, params


def _block(weights: hub.Weights, at: str) -> dict[str, Any]:
    """One block. DINOv2's layer scales are folded into the maps before them."""
    dino = f"{at}.mlp.fc1.weight" in weights
    norms = ("norm1", "norm2") if dino else ("layernorm_before", "layernorm_after")
    maps = ("mlp.fc1", "mlp.fc2") if dino else ("intermediate.dense", "output.dense")
    query, key, value = (hub.linear(weights, f"{at}.attention.attention.{n}") for n in ("query", "key", "value"))
    out, expand, contract = (hub.linear(weights, f"{at}.{n}") for n in ("attention.output.dense", *maps))
    if dino:
        for i, branch in enumerate((out, contract), 1):
            branch.update({k: v * weights[f"{at}.layer_scale{i}.lambda1"] for k, v in branch.items()})
    return {
        "attention": hub.attention(query, key, value, out),
        "expand": expand,
        "contract": contract,
        **{f"norm{i}": hub.norm(weights, f"{at}.{name}") for i, name in enumerate(norms)},
    }
