"""A pretrained model's files, by hub name or from a local folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from transzero_jax import files
from transzero_jax.errors import InputError

Weights = dict[str, np.ndarray]


def fetch(name: str, filename: str) -> Path:
    """The path of one of a model's files. What was downloaded once is used without the network."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / filename).is_file():
            raise InputError(f"{folder} has no {filename}. Copy it from the model's page on huggingface.co.")
        return folder / filename

    import huggingface_hub as hub

    try:
        cached = hub.try_to_load_from_cache(name, filename)
        return Path(cached if isinstance(cached, str) else hub.hf_hub_download(name, filename))
    except Exception as error:  # the hub's errors, and those of its HTTP client, share no base class
        raise InputError(
            f"{name} is not a folder, and its {filename} could not be downloaded from huggingface.co "
            f"({type(error).__name__}). Check the name and the network, or give a folder with that file."
        ) from error


def read_json(name: str, filename: str) -> dict[str, Any]:
    return files.read_json(fetch(name, filename))


def read_weights(path: Path) -> Weights:
    """The tensors in a safetensors file, with floats as float32."""
    try:
        tensors = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path} is not a whole safetensors file ({error}). Fetch it again.") from error
    return {k: v if v.dtype.kind in "iub" else v.astype(np.float32, copy=False) for k, v in tensors.items()}


def write_weights(path: Path, tensors: Mapping[str, Any]) -> None:
    with files.atomic(path) as partial:
        partial.write_bytes(safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in tensors.items()}))


def linear(weights: Weights, name: str) -> Weights:
    """A PyTorch `Linear` as our parameters."""
    return {"kernel": weights[f"{name}.weight"].T, "bias": weights[f"{name}.bias"]}


def norm(weights: Weights, name: str) -> Weights:
    """A PyTorch `LayerNorm` as our parameters."""
    return {"scale": weights[f"{name}.weight"], "bias": weights[f"{name}.bias"]}


def attention(query: Weights, key: Weights, value: Weights, out: Weights) -> Weights:
    """Four results of `linear` as the parameters of an `Attention`."""
    kernels = {"wq": query["kernel"], "wk": key["kernel"], "wv": value["kernel"], "wo": out["kernel"]}
    return kernels | {"bq": query["bias"], "bv": value["bias"], "bo": out["bias"]}
