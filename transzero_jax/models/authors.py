"""The authors' TransZero++ or TransZero state dict, under our names and layouts."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from transzero_jax.backbones import hub
from transzero_jax.models.transzero import TransZero

# Where the authors' settings differ from those for CUB, by the shape of the class attributes.
_PUBLISHED: dict[tuple[int, ...], dict[str, Any]] = {
    (717, 102): {"alpha": 0.6, "self_attention": False},
    (50, 85): {"alpha": 0.6, "normalize_vectors": True},
}


def _subnets(weights: Mapping[str, np.ndarray]) -> dict[str, str]:
    """Each sub-net's suffix. TransZero is AVT alone, with none."""
    return {"avt": ""} if "W_1" in weights else {"avt": "_s2v", "vat": "_v2s"}


def infer_model(weights: Mapping[str, np.ndarray], **settings: Any) -> TransZero:
    """The module of the weights' sizes. `settings` holds what shapes cannot tell."""
    suffix = _subnets(weights)["avt"]

    def layers(stack: str, member: str) -> int:
        at = f"transformer{suffix}.transformer_{stack}.layers"
        return next(i for i in itertools.count() if f"{at}.{i}.{member}.weight" not in weights)

    vector_width, width = weights[f"W_1{suffix}"].shape
    return TransZero(
        vector_width=vector_width,
        width=width,
        ffn_width=len(weights[f"transformer{suffix}.transformer_decoder.layers.0.linear1.bias"]),
        encoder_layers=layers("encoder", "lnorm"),
        decoder_layers=layers("decoder", "linear1"),
        vat="vat" in _subnets(weights),
        **_PUBLISHED.get(weights["att"].shape, {}) | settings,
    )


def convert(weights: hub.Weights, model: TransZero) -> dict[str, Any]:
    """Our parameters. Those that the authors' model holds but never uses are left behind."""
    embeds = [hub.linear(weights, f"transformer{suffix}.embed_cv.0") for suffix in _subnets(weights).values()]
    params: dict[str, Any] = {
        "vectors": weights["V"],
        "embed": {key: np.concatenate([embed[key] for embed in embeds], -1) for key in embeds[0]},
    }
    if model.vat:
        params["vat_diagonal"] = weights["W_4_v2s"].diagonal()
    for name, suffix in _subnets(weights).items():
        at = f"transformer{suffix}"
        params[f"{name}_mapping"] = weights[f"W_1{suffix}"]
        params[f"{name}_vectors"] = hub.linear(weights, f"{at}.embed_attr.0")
        params[f"{name}_geometry"] = {"project": hub.linear(weights, f"{at}.transformer_encoder.WGs.0")}
        for i in range(model.encoder_layers):
            params[f"{name}_encoder{i}"] = _encoder(weights, f"{at}.transformer_encoder.layers.{i}")
        for i in range(model.decoder_layers):
            layer = f"{at}.transformer_decoder.layers.{i}"
            params[f"{name}_decoder{i}"] = _decoder(weights, layer, model.self_attention)
    return params


def _encoder(weights: hub.Weights, at: str) -> dict[str, Any]:
    return {
        "attention": hub.attention(*(hub.linear(weights, f"{at}.mhatt.attention.fc_{x}") for x in "qkvo")),
        "inner_norm": hub.norm(weights, f"{at}.mhatt.layer_norm"),
        "outer_norm": hub.norm(weights, f"{at}.lnorm"),
        "ffn": _feed_forward(weights, f"{at}.pwff.fc", f"{at}.pwff.layer_norm"),
    }


def _decoder(weights: hub.Weights, at: str, self_attention: bool) -> dict[str, Any]:
    params = {"ffn": _feed_forward(weights, f"{at}.linear", f"{at}.norm3")}
    attentions = [("cross", "multihead_attn", "norm2")] + [("self", "self_attn", "norm1")] * self_attention
    for ours, theirs, norm in attentions:
        kernels, biases = (np.split(weights[f"{at}.{theirs}.in_proj_{x}"], 3) for x in ("weight", "bias"))
        query, key, value = ({"kernel": k.T, "bias": b} for k, b in zip(kernels, biases, strict=True))
        params[ours] = hub.attention(query, key, value, hub.linear(weights, f"{at}.{theirs}.out_proj"))
        params[f"{ours}_norm"] = hub.norm(weights, f"{at}.{norm}")
    return params


def _feed_forward(weights: hub.Weights, maps: str, norm: str) -> dict[str, Any]:
    expand, contract = (hub.linear(weights, f"{maps}{i}") for i in (1, 2))
    return {"expand": expand, "contract": contract, "norm": hub.norm(weights, norm)}
