"""The image tower of SigLIP and SigLIP 2."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from transzero_jax.backbones import hub
from transzero_jax.backbones.backbone import Network, register_backbone
from transzero_jax.backbones.transformer import ACTIVATIONS, PatchTransformer
from transzero_jax.nn import Features
from transzero_jax.nn.layers import Attention, LayerNorm, Linear

# What a tower's config leaves out.
DEFAULTS = {
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "hidden_act": "gelu_pytorch_tanh",
}


class SigLIP(PatchTransformer):
    """`pooled` is what a learnt probe gathers from the patches, and lies in the text tower's space."""

    @nn.compact
    def __call__(self, pixels: Float[Array, "B S S 3"]) -> Features:
        grid = self._embed(pixels)
        x = self._blocks(grid.reshape(len(grid), -1, self.width), range(self.depth))
        x = LayerNorm(self.epsilon, name="norm")(x)
        probe = self.param("probe", nn.initializers.normal(1.0), (1, self.width))
        pooled = Attention(self.heads, dtype=self.dtype, name="pool")(probe, x)[0][:, 0].astype(jnp.float32)
        hidden = Linear(self.ffn_width, self.dtype, name="expand")(LayerNorm(self.epsilon, name="pool_norm")(pooled))
        pooled += Linear(self.width, self.dtype, name="contract")(ACTIVATIONS[self.activation](hidden))
        return Features(x.reshape(grid.shape), pooled)


@register_backbone("siglip")
def read(files: hub.Repository) -> Network:
    config, weights = DEFAULTS | files.json("config.json").get("vision_config", {}), files.weights("vision_model.")
    positions = weights["embeddings.position_embedding.weight"]
    grid, width = math.isqrt(len(positions)), positions.shape[1]
    params: dict[str, Any] = {
        "embed": hub.patches(weights, "embeddings.patch_embedding"),
        "positions": positions.reshape(grid, grid, width),
        **blocks(weights, config["num_hidden_layers"]),
        "norm": hub.norm(weights, "post_layernorm"),
        "probe": weights["head.probe"][0],
        "pool": hub.multihead(weights, "head.attention"),
        "pool_norm": hub.norm(weights, "head.layernorm"),
        "expand": hub.linear(weights, "head.mlp.fc1"),
        "contract": hub.linear(weights, "head.mlp.fc2"),
    }
    module = SigLIP(
        width=width,
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        ffn_width=len(params["expand"]["bias"]),
        patch=math.isqrt(len(params["embed"]["kernel"]) // 3),
        trained_grid=grid,
        epsilon=config["layer_norm_eps"],
        activation=config["hidden_act"],
    )
    return Network(module, params, ((0.5,) * 3, (0.5,) * 3))


def blocks(weights: hub.Weights, depth: int) -> dict[str, Any]:
    """The parameters of either tower's blocks."""

    def block(at: str) -> dict[str, Any]:
        maps = (hub.linear(weights, f"{at}.self_attn.{name}_proj") for name in ("q", "k", "v", "out"))
        return {
            "attention": hub.attention(*maps),
            "expand": hub.linear(weights, f"{at}.mlp.fc1"),
            "contract": hub.linear(weights, f"{at}.mlp.fc2"),
            **{f"norm{i}": hub.norm(weights, f"{at}.layer_norm{i + 1}") for i in range(2)},
        }

    return {f"block{i}": block(f"encoder.layers.{i}") for i in range(depth)}
