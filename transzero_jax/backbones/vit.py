"""ViT and DINOv2, with or without register tokens, at any image size."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from transzero_jax.backbones import hub
from transzero_jax.backbones.backbone import IMAGENET, Network, register_backbone
from transzero_jax.backbones.transformer import ACTIVATIONS, PatchTransformer
from transzero_jax.nn import Features
from transzero_jax.nn.layers import LayerNorm


class ViT(PatchTransformer):
    """`pooled` is the class token."""

    registers: int = 0

    @nn.compact
    def __call__(self, pixels: Float[Array, "B S S 3"]) -> Features:
        grid = self._embed(pixels, antialias=self.registers > 0)
        tokens = self.param("tokens", nn.initializers.normal(0.02), (1 + self.registers, self.width))
        x = jnp.concatenate([jnp.tile(tokens, (len(grid), 1, 1)), grid.reshape(len(grid), -1, self.width)], 1)
        x = self._blocks(x, range(self.depth - 1))
        # The last block takes the class token apart from the regions, so a model that reads one pays for one.
        last, norm = self._block(name=f"block{self.depth - 1}"), LayerNorm(self.epsilon, name="norm")
        pooled, regions = (norm(last(x, tokens=part)) for part in (slice(1), slice(len(tokens), None)))
        return Features(regions.reshape(grid.shape), pooled[:, 0])

    @nn.nowrap
    def rollout(self, params: dict[str, Any], pixels: Float[Array, "B S S 3"]) -> Float[Array, "B H W"]:
        """Abnar and Zuidema's attention rollout: how much of each region reaches the class token."""
        features, sown = self.apply({"params": params}, pixels, mutable="intermediates")
        *layers, last = (sown["intermediates"][f"block{i}"]["weights"][0] for i in range(self.depth))
        flow = (last[:, 0] / 2).at[:, 0].add(1 / 2)
        for weights in reversed(layers):
            flow = (flow + jnp.einsum("bn,bnm->bm", flow, weights)) / 2
        return flow[:, 1 + self.registers :].reshape(features.regions.shape[:3])


@register_backbone("vit")
@register_backbone("dinov2")
@register_backbone("dinov2_with_registers")
def read(files: hub.Repository) -> Network:
    config = files.json("config.json")
    if config.get("use_swiglu_ffn") or config.get("hidden_act", "gelu") not in ACTIVATIONS:
        raise files.unsupported(config["model_type"])
    module, params = convert(files.weights(), config)
    pixels = files.json(hub.PREPROCESSING)
    return Network(module, params, (pixels.get("image_mean", IMAGENET[0]), pixels.get("image_std", IMAGENET[1])))


def convert(weights: hub.Weights, config: dict[str, Any]) -> tuple[ViT, dict[str, Any]]:
    """The module and parameters for weights under the names of transformers."""
    weights = {name.removeprefix(f"{config['model_type']}."): value for name, value in weights.items()}
    positions = weights["embeddings.position_embeddings"][0]
    grid, width, depth = math.isqrt(len(positions) - 1), positions.shape[1], config["num_hidden_layers"]
    registers = weights.get("embeddings.register_tokens", np.zeros((1, 0, width), np.float32))[0]
    params: dict[str, Any] = {
        "embed": hub.patches(weights, "embeddings.patch_embeddings.projection"),
        "positions": positions[1:].reshape(grid, grid, width),
        "tokens": np.concatenate([weights["embeddings.cls_token"][0] + positions[:1], registers]),
        "norm": hub.norm(weights, "layernorm"),
        **{f"block{i}": _block(weights, f"encoder.layer.{i}") for i in range(depth)},
    }
    module = ViT(
        width=width,
        depth=depth,
        heads=config["num_attention_heads"],
        ffn_width=len(params["block0"]["expand"]["bias"]),
        patch=math.isqrt(len(params["embed"]["kernel"]) // 3),
        trained_grid=grid,
        epsilon=config["layer_norm_eps"],
        activation=config.get("hidden_act", "gelu"),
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
