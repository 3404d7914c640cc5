"""The authors' TransZero++ or TransZero state dict, as a model of ours."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from transzero_jax import files
from transzero_jax.backbones import hub
from transzero_jax.config.settings import Flat, defaults
from transzero_jax.data.tables.table import ClassTable
from transzero_jax.errors import InputError
from transzero_jax.inference.classifier import Classifier
from transzero_jax.methods import method_of

# Where the authors' settings differ from those for CUB, by the shape of the class attributes: SUN's, then AWA2's.
_PUBLISHED: dict[tuple[int, ...], Flat] = {
    (717, 102): {"model.alpha": 0.6, "model.self_attention": False},
    (50, 85): {"model.alpha": 0.6, "model.normalize_vectors": True},
}
_CZSL_ALPHA: dict[tuple[int, ...], float] = {(717, 102): 0.2, (50, 85): 0.5}


def from_authors(
    source: files.PathLike | Mapping[str, Any],
    alpha: float | None = None,
    *,
    heads: int = 1,
    self_attention: bool | None = None,
    normalize_vectors: bool | None = None,
    backbone: str = "timm/resnet101.tv_in1k",
    image_size: int = 448,
) -> Classifier:
    """Opens a TransZero++ or TransZero state dict of the authors': a mapping, a safetensors file or a `.pth`.

    Settings that are not given are the authors' for SUN or AWA2, if the weights have that set's classes
    and attributes, and else for CUB. A file with "CZSL" in its name gets their alpha for conventional ZSL.
    """
    weights = _state_dict(source)
    given = {"alpha": alpha, "heads": heads, "self_attention": self_attention, "normalize_vectors": normalize_vectors}
    try:
        values, flat = weights["att"], _settings(weights)
        if is_czsl(source) and values.shape in _CZSL_ALPHA:
            flat["model.alpha"] = _CZSL_ALPHA[values.shape]
        flat |= {f"model.{key}": value for key, value in given.items() if value is not None}
        flat = {key: flat.get(key, default) for key, default in defaults(flat["model.kind"]).items()}
        variables = {"params": convert(weights, flat)}
        seen, calibration = weights["mask_bias"].ravel() < 0, weights["bias"].item()
    except KeyError as error:
        label = "The state dict" if isinstance(source, Mapping) else source
        raise InputError(
            f"{label} has no {error}. Give the weights of the authors' TransZero++ or TransZero."
        ) from error
    if heads < 1 or flat["model.width"] % heads:
        raise InputError(
            f"heads={heads} does not divide the weights' width, {flat['model.width']}. Give their head count."
        )
    names = tuple(f"class {i + 1}" for i in range(len(values)))
    table = ClassTable(names, tuple(f"attribute {i + 1}" for i in range(values.shape[1])), values)
    return Classifier(method_of(flat), variables, table, seen, float(calibration), 1.0, image_size, backbone)


def is_czsl(source: object) -> bool:
    """Whether a file is named as the authors name their checkpoints for conventional ZSL."""
    return not isinstance(source, Mapping) and "czsl" in Path(str(source)).name.lower()


def _subnets(weights: hub.Weights) -> dict[str, str]:
    """Each sub-net's suffix. TransZero is AVT alone, with none."""
    return {"avt": ""} if "W_1" in weights else {"avt": "_s2v", "vat": "_v2s"}


def _settings(weights: hub.Weights) -> Flat:
    suffix = _subnets(weights)["avt"]

    def layers(stack: str, member: str) -> int:
        at = f"transformer{suffix}.transformer_{stack}.layers"
        return next(i for i in itertools.count() if f"{at}.{i}.{member}.weight" not in weights)

    return _PUBLISHED.get(weights["att"].shape, {}) | {
        "precision": "float32",
        "model.kind": "transzero" if suffix else "transzero_avt",
        "model.width": weights[f"W_1{suffix}"].shape[1],
        "model.ffn_width": len(weights[f"transformer{suffix}.transformer_decoder.layers.0.linear1.bias"]),
        "model.encoder_layers": layers("encoder", "lnorm"),
        "model.decoder_layers": layers("decoder", "linear1"),
    }


def convert(weights: hub.Weights, flat: Flat) -> dict[str, Any]:
    """Our parameters. Those that the authors' model holds but never uses are left behind."""
    embeds = [hub.linear(weights, f"transformer{suffix}.embed_cv.0") for suffix in _subnets(weights).values()]
    network: dict[str, Any] = {"embed": {key: np.concatenate([x[key] for x in embeds], -1) for key in embeds[0]}}
    for name, suffix in _subnets(weights).items():
        at = f"transformer{suffix}"
        encoder = {"geometry": {"project": hub.linear(weights, f"{at}.transformer_encoder.WGs.0")}}
        decoder = {"mapping": weights[f"W_1{suffix}"], "embed": hub.linear(weights, f"{at}.embed_attr.0")}
        for i in range(flat["model.encoder_layers"]):
            encoder |= _numbered(_encoder(weights, f"{at}.transformer_encoder.layers.{i}"), i)
        for i in range(flat["model.decoder_layers"]):
            layer = f"{at}.transformer_decoder.layers.{i}"
            decoder |= _numbered(_decoder(weights, layer, flat["model.self_attention"]), i)
        if name == "vat":
            decoder["diagonal"] = weights["W_4_v2s"].diagonal()
        network |= {f"{name}_encoder": encoder, f"{name}_decoder": decoder}
    return {"vectors": weights["V"], "network": network}


def _numbered(layer: dict[str, Any], index: int) -> dict[str, Any]:
    return {f"{name}{index}": params for name, params in layer.items()}


def _encoder(weights: hub.Weights, at: str) -> dict[str, Any]:
    return {
        "attention": hub.attention(*(hub.linear(weights, f"{at}.mhatt.attention.fc_{x}") for x in "qkvo")),
        "inner_norm": hub.norm(weights, f"{at}.mhatt.layer_norm"),
        "outer_norm": hub.norm(weights, f"{at}.lnorm"),
        "ffn": _feed_forward(weights, f"{at}.pwff.fc", f"{at}.pwff.layer_norm"),
    }


def _decoder(weights: hub.Weights, at: str, self_attention: bool) -> dict[str, Any]:
    params = {
        "cross": hub.multihead(weights, f"{at}.multihead_attn"),
        "cross_norm": hub.norm(weights, f"{at}.norm2"),
        "ffn": _feed_forward(weights, f"{at}.linear", f"{at}.norm3"),
    }
    if self_attention:
        params |= {"self": hub.multihead(weights, f"{at}.self_attn"), "self_norm": hub.norm(weights, f"{at}.norm1")}
    return params


def _feed_forward(weights: hub.Weights, maps: str, norm: str) -> dict[str, Any]:
    expand, contract = (hub.linear(weights, f"{maps}{i}") for i in (1, 2))
    return {"expand": expand, "contract": contract, "norm": hub.norm(weights, norm)}


def _state_dict(source: files.PathLike | Mapping[str, Any]) -> hub.Weights:
    if not isinstance(source, Mapping):
        path = Path(source).expanduser()
        if not path.is_file():
            raise InputError(f"{path} is not a file. Give the path of a .pth or .safetensors file.")
        source = files.read_tensors(path) if path.suffix.lower() == ".safetensors" else _read_pth(path)
    tensors: Any = source.get("state_dict", source)
    return {
        name.removeprefix("state_dict/").removeprefix("module."): np.array(
            value.detach().cpu().float().numpy() if hasattr(value, "detach") else value, np.float32
        )
        for name, value in tensors.items()
    }


def _read_pth(path: Path) -> Mapping[str, Any]:
    try:
        import torch
    except ImportError as error:
        raise InputError(f"{path} needs PyTorch to be read. Install this package's extra [torch].") from error
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # torch reports damage, and objects other than tensors, by many kinds of error
        raise InputError(
            f"{path} is not a file of plain weights. Save it with torch.save(model.state_dict())."
        ) from error
