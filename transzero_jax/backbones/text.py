"""Names as vectors, by a BERT sentence encoder such as all-MiniLM-L6-v2, or by SigLIP's text tower."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from transzero_jax.backbones import hub, siglip
from transzero_jax.backbones.transformer import Block
from transzero_jax.errors import InputError
from transzero_jax.nn.layers import LayerNorm
from transzero_jax.parallel import devices

_MAX_TOKENS = 64


def repository(name: str) -> hub.Repository:
    """An encoder's files, all fetched."""
    files = hub.Repository(name)
    if files.json("config.json").get("model_type") not in ("bert", "siglip"):
        raise InputError(
            f"{name} is not a BERT encoder or a SigLIP. Use one such as sentence-transformers/all-MiniLM-L6-v2."
        )
    for filename in ("model.safetensors", "tokenizer.json"):
        files.fetch(filename)
    return files


def encode(name: str, texts: Sequence[str]) -> Float[np.ndarray, "N D"]:
    """Of a BERT, the mean of each text's last hidden states."""
    from tokenizers import Tokenizer

    files = repository(name)
    if (config := files.json("config.json"))["model_type"] == "siglip":
        return siglip.encode(files, texts)
    weights = {key.removeprefix("bert."): value for key, value in files.weights().items()}
    tokenizer = Tokenizer.from_file(str(files.fetch("tokenizer.json")))
    tokenizer.enable_padding(pad_id=config.get("pad_token_id") or 0)
    tokenizer.enable_truncation(_MAX_TOKENS)
    encodings = tokenizer.encode_batch(list(texts))
    ids, mask = np.array([e.ids for e in encodings]), np.array([e.attention_mask for e in encodings], bool)

    words, positions, types = (weights[f"embeddings.{k}_embeddings.weight"] for k in ("word", "position", "token_type"))
    epsilon = config["layer_norm_eps"]
    block = Block(config["num_attention_heads"], config["intermediate_size"], epsilon, norm_first=False)

    @devices.jit
    def layer(params: dict[str, Any], x: Float[Array, "N T D"], mask: Bool[Array, "N T"]) -> Any:
        return block.apply({"params": params}, x, jnp.where(mask, 0, -1e9)[:, None, None])

    x = words[ids] + positions[: ids.shape[1]] + types[0]
    x = jax.jit(LayerNorm(epsilon).apply)({"params": hub.norm(weights, "embeddings.LayerNorm")}, x)
    for i in range(config["num_hidden_layers"]):
        x = layer(_block(weights, f"encoder.layer.{i}"), x, mask)
    return np.asarray(x).mean(1, where=mask[..., None])


def _block(weights: hub.Weights, at: str) -> dict[str, Any]:
    maps = ("self.query", "self.key", "self.value", "output.dense")
    return {
        "attention": hub.attention(*(hub.linear(weights, f"{at}.attention.{name}") for name in maps)),
        "norm0": hub.norm(weights, f"{at}.attention.output.LayerNorm"),
        "expand": hub.linear(weights, f"{at}.intermediate.dense"),
        "contract": hub.linear(weights, f"{at}.output.dense"),
        "norm1": hub.norm(weights, f"{at}.output.LayerNorm"),
    }
