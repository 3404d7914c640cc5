"""SigLIP and SigLIP 2: an image tower and a text tower, whose vectors lie in one space."""

import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import safetensors
from jaxtyping import Array, Float

from transzero_jax.backbones import hub
from transzero_jax.backbones.backbone import Network, register_backbone
from transzero_jax.backbones.transformer import ACTIVATIONS, Block, PatchTransformer
from transzero_jax.nn import Features
from transzero_jax.nn.layers import Attention, LayerNorm, Linear
from transzero_jax.parallel import devices
from transzero_jax.parallel.threads import chunks, pad, progress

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


def encode(files: hub.Repository, texts: Sequence[str], precision: str = "float32") -> Float[np.ndarray, "N D"]:
    """The text tower's vectors, of any length. A text is cut after the 64 tokens that the tower was trained on."""
    from tokenizers import Tokenizer

    config = DEFAULTS | files.json("config.json").get("text_config", {})
    weights = files.weights("text_model.", without="embeddings.token_embedding.weight")
    positions, dtype = weights["embeddings.position_embedding.weight"], devices.compute_dtype(precision)
    tokenizer = Tokenizer.from_file(str(files.fetch("tokenizer.json", fingerprinted=False)))
    # The tower was trained on padded text with no mask, and is read at the last token. SigLIP 1 pads with its end mark.
    tokenizer.enable_padding(length=len(positions), pad_id=(tokenizer.padding or {"pad_id": 1})["pad_id"])
    tokenizer.enable_truncation(len(positions))
    ids = np.array([encoding.ids for encoding in tokenizer.encode_batch([text.lower() for text in texts])])
    tokens, ids = np.unique(ids, return_inverse=True)
    with safetensors.safe_open(files.fetch("model.safetensors"), "np") as file:  # the vocabulary is half of the file
        vocabulary = file.get_slice("text_model.embeddings.token_embedding.weight")
        words = np.concatenate([vocabulary[token : token + 1] for token in tokens.tolist()], dtype=np.float32)

    epsilon, layers = config["layer_norm_eps"], devices.replicate(blocks(weights, config["num_hidden_layers"]))
    ffn_width = len(layers["block0"]["expand"]["bias"])
    block = Block(config["num_attention_heads"], ffn_width, epsilon, dtype, config["hidden_act"])
    layer = devices.jit(lambda params, x: block.apply({"params": params}, x), dtype)
    size, last = devices.padded_size(devices.for_device(10, 256)), []
    with progress("reading names", len(texts), "text") as bar:
        for batch in chunks(ids, size):
            x = devices.shard(words[pad(batch, size)] + positions)
            for i in range(len(layers)):
                x = layer(layers[f"block{i}"], x)
            last.append(np.asarray(x)[: len(batch), -1])
            bar.update(len(batch))
    x, norm, head = np.concatenate(last), hub.norm(weights, "final_layer_norm"), hub.linear(weights, "head")
    x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + epsilon)
    return (x * norm["scale"] + norm["bias"]) @ head["kernel"] + head["bias"]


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
