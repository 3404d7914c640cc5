"""A pretrained model's files, by hub name or from a local folder, and PyTorch's layers as our parameters."""

import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np

from transzero_jax.errors import InputError
from transzero_jax.files import read_json, read_tensors

Weights = dict[str, np.ndarray]
PREPROCESSING = "preprocessor_config.json"


class Repository:
    """A folder, or a hub model as NAME or NAME@REVISION. All its files come from one revision.

    `fetched` holds the paths of those that have been asked for, which are what an export copies.
    """

    def __init__(self, name: str) -> None:
        self.folder = Path(name).expanduser().absolute() if Path(name).expanduser().is_dir() else None
        self.name, _, self.revision = (str(self.folder), "", "") if self.folder else name.partition("@")
        self.label = name  # an export's copy keeps the name of what it was copied from
        self.fetched: dict[str, Path] = {}
        self._digests: dict[str, bytes | None] = {}

    @property
    def pinned(self) -> str:
        """A name that gives these very files, even after the hub's model is updated."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    def find(self, filename: str) -> Path | None:
        """A file's path, or None if the model has none. What was downloaded once is used without the network."""
        path = self.folder / filename if self.folder else self._download(filename)
        return self.fetched.setdefault(filename, path) if path and path.is_file() else None

    def _download(self, filename: str) -> Path | None:
        import huggingface_hub as hub

        try:
            cached = hub.try_to_load_from_cache(self.name, filename, revision=self.revision or None)
            path = cached or hub.hf_hub_download(self.name, filename, revision=self.revision or None)
        except Exception as error:  # the hub's errors, and those of its HTTP client, share no base class
            if isinstance(error, hub.errors.EntryNotFoundError) and not isinstance(error, FileNotFoundError):
                return None
            if isinstance(error, OSError) and error.errno:  # a fault of the disk
                raise
            raise InputError(
                f"{self.pinned} is not a folder, and its {filename} could not be downloaded from huggingface.co "
                f"({type(error).__name__}). Check the name and the network, or give a folder with that file. "
                "For a backbone of your own, give its file with --import."
            ) from error
        if not isinstance(path, str):  # the cache knows that there is no such file
            return None
        self.revision = Path(path).parent.name
        return Path(path)

    def fetch(self, filename: str, fingerprinted: bool = True) -> Path:
        """The path of a file that the model cannot do without, and that its fingerprint covers by default."""
        if not (path := self.find(filename)):
            raise InputError(f"{self.name} has no {filename}. Give a model or folder that has one.")
        if fingerprinted:
            self._digests.setdefault(filename, None)
        return path

    def json(self, filename: str) -> dict[str, Any]:
        return read_json(self.fetch(filename))

    def weights(self, prefix: str = "", without: str = "") -> Weights:
        """The tensors under `prefix`, but for the one named `without`, with floats as float32."""
        tensors = read_tensors(self.fetch("model.safetensors"), prefix, without)
        return {k: v if v.dtype.kind in "iub" else v.astype(np.float32, copy=False) for k, v in tensors.items()}

    def statistics(self) -> tuple[list[float], list[float]] | None:
        """The mean and standard deviation that the preprocessing file gives pixels from 0 to 1, if there is one."""
        if not self.fetched or "pretrained_cfg" in self.json("config.json") or not (path := self.find(PREPROCESSING)):
            return None
        given = read_json(path)
        if given.get("do_normalize", True) and not {"image_mean", "image_std"} <= given.keys():
            return None
        mean, std = (given["image_mean"], given["image_std"]) if given.get("do_normalize", True) else (0, 1)
        top = 255 * (given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 1)
        return (np.ones(3) * mean / top).round(9).tolist(), (np.ones(3) * std / top).round(9).tolist()

    def digests(self) -> list[bytes]:
        """Of each file that `fetch` has given, in that order."""
        for filename in (filename for filename, digest in self._digests.items() if not digest):
            self._digests[filename] = _sha256(self.fetched[filename])
        return list(filter(None, self._digests.values()))

    def unsupported(self, kind: str) -> InputError:
        return InputError(
            f"{self.name} is a kind of {kind!r} that is not supported. Use a plain ResNet, ViT, DINOv2 or SigLIP, "
            "or add the kind with register_backbone."
        )


def _sha256(path: Path) -> bytes:
    """The hub's cache names a large file by its digest, which spares reading it."""
    if (blob := path.resolve()).parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name):
        return bytes.fromhex(blob.name)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def linear(weights: Weights, name: str) -> Weights:
    """A PyTorch `Linear` as our parameters."""
    return {"kernel": weights[f"{name}.weight"].T, "bias": weights[f"{name}.bias"]}


def norm(weights: Weights, name: str) -> Weights:
    """A PyTorch `LayerNorm` as our parameters. The first BERTs have other names for its own."""
    scale, bias = ("gamma", "beta") if f"{name}.gamma" in weights else ("weight", "bias")
    return {"scale": weights[f"{name}.{scale}"], "bias": weights[f"{name}.{bias}"]}


def attention(query: Weights, key: Weights, value: Weights, out: Weights) -> Weights:
    """Four results of `linear` as the parameters of an `Attention`."""
    kernels = {"wq": query["kernel"], "wk": key["kernel"], "wv": value["kernel"], "wo": out["kernel"]}
    return kernels | {"bq": query["bias"], "bv": value["bias"], "bo": out["bias"]}


def multihead(weights: Weights, name: str) -> Weights:
    """A PyTorch `MultiheadAttention` as the parameters of an `Attention`."""
    kernels, biases = (np.split(weights[f"{name}.in_proj_{x}"], 3) for x in ("weight", "bias"))
    query, key, value = ({"kernel": k.T, "bias": b} for k, b in zip(kernels, biases, strict=True))
    return attention(query, key, value, linear(weights, f"{name}.out_proj"))


def patches(weights: Weights, name: str) -> Weights:
    """A PyTorch convolution over whole patches as the parameters of a `Linear`."""
    kernel = weights[f"{name}.weight"]
    return {"kernel": kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel)), "bias": weights[f"{name}.bias"]}
