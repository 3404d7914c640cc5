"""Pretrained image backbones, by hub name or local folder."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from transzero_jax import runtime
from transzero_jax.backbones import hub, resnet, vit
from transzero_jax.errors import InputError
from transzero_jax.layers.basic import Features

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclasses.dataclass(frozen=True, eq=False)
class Backbone:
    """A network, its weights and its pixel statistics. If `tuned`, the weights are no longer those of `files`."""

    name: str
    module: nn.Module
    params: dict[str, Any]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    files: tuple[Path, ...]
    precision: str
    preprocessing: str
    tuned: bool = False

    @property
    def crops(self) -> bool:
        return self.preprocessing == "crop"

    def _normalised(self, images: UInt8[Array, "B S S 3"]) -> Float[Array, "B S S 3"]:
        mean, std = (self.mean, self.std) if self.crops else _IMAGENET
        return (images / 255 - jnp.array(mean)) / jnp.array(std)

    def apply(self, params: dict[str, Any], images: UInt8[Array, "B S S 3"], remat: bool = False) -> Features:
        """With `remat`, the backward pass computes each block again in place of keeping its activations."""
        return self.module.clone(remat=remat).apply({"params": params}, self._normalised(images))

    def needs_remat(self, photos: int, image_size: int) -> bool:
        """Whether a step on that many photos could take over half of a device's memory without it."""
        images = jax.ShapeDtypeStruct((photos, image_size, image_size, 3), jnp.uint8)
        kept = jax.eval_shape(lambda params, x: jax.vjp(lambda p: self.apply(p, x), params)[1], self.params, images)
        # Beside the activations: the weights as loaded and as trained, their gradients, and Adam's two moments.
        needed = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves([kept, 5 * [self.params]]))
        return 2 * needed > runtime.device_bytes()

    def attention(self, image: UInt8[np.ndarray, "S S 3"]) -> Float[np.ndarray, "H W"] | None:
        """Where a ViT's class token looks. A ResNet has no attention."""
        if not isinstance(self.module, vit.ViT):
            return None

        def look(params: dict[str, Any], pixels: Array) -> Array:
            features, sown = self.module.apply({"params": params}, self._normalised(pixels), mutable="intermediates")
            flow = vit.rollout([sown["intermediates"][f"block{i}"]["weights"][0] for i in range(self.module.depth)])
            rows, columns = features.regions.shape[1:3]
            return flow[0, -rows * columns :].reshape(rows, columns)

        return np.asarray(runtime.jit(look)(self.params, image[None]))

    @functools.cached_property
    def extract(self) -> Callable[[UInt8[Array, "B S S 3"]], Features]:
        """Maps images to frozen features, in the half precision that they are cached in."""

        def halved(params: dict[str, Any], images: Array) -> Features:
            return jax.tree.map(lambda x: x.astype(jnp.float16), self.apply(params, images))

        return functools.partial(runtime.jit(halved, self.precision), runtime.replicate(self.params))

    @functools.cached_property
    def shapes(self) -> Callable[[int], Features]:
        """Maps an image size to the shapes of one image's features, with a batch axis of 1."""
        return functools.cache(self._shapes)

    def _shapes(self, image_size: int) -> Features:
        if image_size < getattr(self.module, "patch", 1):
            raise InputError(f"data.image_size={image_size} is less than one patch of {self.name}. Raise it.")
        images = jax.ShapeDtypeStruct((1, image_size, image_size, 3), jnp.uint8)
        return jax.eval_shape(self.apply, self.params, images)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the files that the backbone was read from."""
        digest = hashlib.sha256()
        for path in self.files:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()


def load_backbone(name: str, precision: str = "float32", preprocessing: str = "crop") -> Backbone:
    """Reads a ResNet (timm or transformers), a ViT or a DINOv2 (transformers)."""
    config = hub.read_json(name, "config.json")
    kind = config.get("model_type") or config.get("architecture", "")
    is_resnet = re.fullmatch(r"resnet\d*", kind) and not (
        config.get("downsample_in_first_stage") or config.get("downsample_in_bottleneck")
    )
    is_vit = kind in ("vit", "dinov2", "dinov2_with_registers") and not config.get("use_swiglu_ffn")
    if not (is_resnet or is_vit) or config.get("hidden_act") not in (None, "relu" if is_resnet else "gelu"):
        raise InputError(f"{name} is a kind of {kind!r} that is not supported. Use a plain ResNet, ViT or DINOv2.")

    filenames = ["config.json", "model.safetensors"]
    if is_vit:
        filenames.append("preprocessor_config.json")
        pixels = hub.read_json(name, filenames[-1])
        mean, std = pixels["image_mean"], pixels["image_std"]
    else:
        pixels = config.get("pretrained_cfg", {})
        mean, std = pixels.get("mean", _IMAGENET[0]), pixels.get("std", _IMAGENET[1])
    files = tuple(hub.fetch(name, filename) for filename in filenames)
    weights = hub.read_weights(files[1])
    try:
        module, params = vit.convert(weights, config) if is_vit else resnet.convert(weights)
    except KeyError as error:
        raise InputError(f"{files[1]} lacks {error}. Use the weights that belong to its config.json.") from error
    name = str(Path(name).expanduser().absolute()) if Path(name).expanduser().is_dir() else name
    return Backbone(name, module, runtime.replicate(params), tuple(mean), tuple(std), files, precision, preprocessing)
