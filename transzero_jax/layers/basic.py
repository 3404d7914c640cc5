"""Linear maps and normalisations with PyTorch's defaults, which differ from Linen's."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jaxtyping import Array, Float

from transzero_jax.layers.products import add_bias, is_halved, product


class Features(NamedTuple):
    """What a backbone makes of a batch of images, and what every model reads."""

    regions: Float[Array, "B H W C"]
    pooled: Float[Array, "B C"]


def fan_in_uniform(fan_in: int) -> Initializer:
    """U(-1/sqrt(fan_in), 1/sqrt(fan_in)): PyTorch's start for weights and biases alike."""
    bound = fan_in**-0.5
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(key, shape, dtype, -bound, bound)


class Linear(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "*B I"]) -> Float[Array, "*B O"]:
        init = fan_in_uniform(x.shape[-1])
        kernel = self.param("kernel", init, (x.shape[-1], self.width))
        return affine(x, kernel, self.param("bias", init, (self.width,)))


def affine(
    x: Float[Array, "*B I"], kernel: Float[Array, "I O"], bias: Float[Array, " O"] | None = None
) -> Float[Array, "*B O"]:
    """`x @ kernel + bias` as one flat matrix product."""
    rows = x.reshape(-1, x.shape[-1])
    y = product(rows, kernel)
    if bias is not None:
        y = add_bias(y, bias) if is_halved(rows, kernel) else y + spread(bias, y)
    return y.reshape(*x.shape[:-1], -1)


def spread(row: Float[Array, " D"], like: Float[Array, "*B D"]) -> Float[Array, "*B D"]:
    """Broadcasts by an outer product, whose gradient is several times faster on a CPU than a sum over rows."""
    ones = jnp.ones((like.size // len(row), 1), like.dtype)
    return jnp.matmul(ones, row[None], precision="highest").reshape(like.shape)


class LayerNorm(nn.Module):
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Float[Array, "*B D"]) -> Float[Array, "*B D"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        x = x - x.mean(-1, keepdims=True)
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + self.epsilon) * spread(scale, x) + spread(bias, x)


def unit(x: Float[Array, "*B D"]) -> Float[Array, "*B D"]:
    """L2-normalises the last axis. A zero row stays zero, with a finite gradient."""
    return x * jax.lax.rsqrt(jnp.maximum((x * x).sum(-1, keepdims=True), 1e-24))
