"""ResNet v1.5 of any depth, with batch normalisation folded into the convolutions."""

import functools
import itertools
import re
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from transzero_jax.backbones.backbone import IMAGENET, Network, register_backbone
from transzero_jax.backbones.hub import Repository, Weights
from transzero_jax.nn import Features, ops


class Conv(nn.Module):
    width: int
    size: int
    stride: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Float[Array, "B H W I"]) -> Float[Array, "B h w O"]:
        shape = (self.size, self.size, x.shape[-1], self.width)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        y = ops.convolve(x, kernel, self.stride, self.dtype)
        return y + bias.astype(y.dtype)


class Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Float[Array, "B H W I"]) -> Float[Array, "B h w O"]:
        width, stride = self.width, self.stride
        if self.bottleneck:
            convs = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        else:
            convs = [(width, 3, stride), (width, 3, 1)]
        y = x
        for i, conv in enumerate(convs):
            y = Conv(*conv, self.dtype, name=f"conv{i}")(nn.relu(y) if i else y)
        if stride > 1 or x.shape[-1] != y.shape[-1]:
            x = Conv(y.shape[-1], 1, stride, self.dtype, name="shortcut")(x)
        return nn.relu(x + y)


def _max_pool(x: Float[Array, "B H W C"]) -> Float[Array, "B h w C"]:
    """3 x 3 at stride 2, of values that are not negative. Slices are several times faster on a CPU than Linen's."""
    (rows, columns), x = x.shape[1:3], jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = (x[:, i : i + rows : 2, j : j + columns : 2] for i in range(3) for j in range(3))
    return functools.reduce(jnp.maximum, windows)


class ResNet(nn.Module):
    depths: tuple[int, ...]
    bottleneck: bool
    width: int = 64
    dtype: DTypeLike = jnp.float32
    remat: bool = False

    @nn.compact
    def __call__(self, pixels: Float[Array, "B S S 3"]) -> Features:
        x = _max_pool(nn.relu(Conv(self.width, 7, 2, self.dtype, name="stem")(pixels)))
        block = nn.remat(Block) if self.remat else Block
        for stage, depth in enumerate(self.depths):
            for i in range(depth):
                stride = 2 if stage and not i else 1
                x = block(self.width << stage, stride, self.bottleneck, self.dtype, name=f"block{stage}_{i}")(x)
        return Features(x, x.mean((1, 2), jnp.float32))


@register_backbone("resnet")
def read(files: Repository) -> Network:
    config = files.json("config.json")
    other_strides = config.get("downsample_in_first_stage") or config.get("downsample_in_bottleneck")
    if other_strides or config.get("hidden_act", "relu") != "relu":
        raise files.unsupported("resnet")
    pixels = config.get("pretrained_cfg", {})
    statistics = pixels.get("mean", IMAGENET[0]), pixels.get("std", IMAGENET[1])
    return Network(*convert(files.weights()), statistics, averaged=True)


def convert(weights: Weights) -> tuple[ResNet, dict[str, Any]]:
    """The module and parameters for weights under the names of timm, torchvision or transformers."""
    weights = {_timm_name(name): value for name, value in weights.items()}

    def fold(conv: str, norm: str) -> Weights:
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        return {
            "kernel": weights[f"{conv}.weight"].transpose(2, 3, 1, 0) * scale,
            "bias": weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale,
        }

    bottleneck = "layer1.0.conv3.weight" in weights
    depths = tuple(
        next(i for i in itertools.count() if f"layer{stage}.{i}.conv1.weight" not in weights) for stage in range(1, 5)
    )
    params: dict[str, Any] = {"stem": fold("conv1", "bn1")}
    for stage, depth in enumerate(depths):
        for i in range(depth):
            at = f"layer{stage + 1}.{i}"
            block = {f"conv{j}": fold(f"{at}.conv{j + 1}", f"{at}.bn{j + 1}") for j in range(2 + bottleneck)}
            if f"{at}.downsample.0.weight" in weights:
                block["shortcut"] = fold(f"{at}.downsample.0", f"{at}.downsample.1")
            params[f"block{stage}_{i}"] = block
    return ResNet(depths, bottleneck, len(params["stem"]["bias"])), params


def _timm_name(name: str) -> str:
    name = name.removeprefix("resnet.").replace("embedder.embedder", "layer.0")
    name = re.sub(r"encoder\.stages\.(\d)\.layers", lambda m: f"layer{int(m[1]) + 1}", name)
    name = re.sub(r"layer\.(\d)\.convolution", lambda m: f"conv{int(m[1]) + 1}", name)
    name = re.sub(r"layer\.(\d)\.normalization", lambda m: f"bn{int(m[1]) + 1}", name)
    return name.replace("shortcut.convolution", "downsample.0").replace("shortcut.normalization", "downsample.1")
