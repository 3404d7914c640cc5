"""Layers with PyTorch's defaults, which differ from Linen's. Parameters are float32, whatever the `dtype`."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from transzero_jax.nn import ops


def fan_in_uniform(fan_in: int) -> Initializer:
    """U(-1/sqrt(fan_in), 1/sqrt(fan_in)): PyTorch's start for weights and biases alike."""
    bound = fan_in**-0.5
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(key, shape, dtype, -bound, bound)


class Linear(nn.Module):
    width: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "*B I"]) -> Float[Array, "*B O"]:
        init = fan_in_uniform(x.shape[-1])
        kernel = self.param("kernel", init, (x.shape[-1], self.width))
        return ops.matmul(x, kernel, self.dtype, self.param("bias", init, (self.width,)))


class LayerNorm(nn.Module):
    epsilon: float = 1e-5
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "*B D"]) -> Float[Array, "*B D"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        x = x.astype(jnp.float32)
        x -= x.mean(-1, keepdims=True)
        x = ops.activation(x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + self.epsilon), self.dtype)
        return x * ops.spread(scale, x) + ops.spread(bias, x)


def keep_mask(key: PRNGKeyArray, rate: float, shape: tuple[int, ...]) -> Bool[Array, "..."]:
    """True with probability `1 - rate`, by a hash that is several times cheaper than Threefry.

    An element's fate depends on the key and its flat index alone, so neither the number of devices
    nor padding at the end of the batch changes it.
    """
    first, second = jax.random.key_data(key)[:2]
    x = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape) * jnp.uint32(0x9E3779B1) + first
    x = (x ^ (x >> 16)) * jnp.uint32(0x21F0AAAD) + second
    x = (x ^ (x >> 15)) * jnp.uint32(0x735A2D97)
    return x >= jnp.uint32(rate * 2**32)


class Dropout(nn.Module):
    """Each call draws a new mask. Given a `batch` shape, each image gets its own, even where all share `x`."""

    rate: float
    deterministic: bool
    batch: tuple[int, ...] = ()

    def __call__(self, x: Float[Array, "..."], axes: int = 2) -> Float[Array, "..."]:
        """`axes` counts the axes of one image's part of `x`."""
        if self.deterministic or not self.rate:
            return x
        keep = keep_mask(self.make_rng("dropout"), self.rate, (self.batch or x.shape[:-axes]) + x.shape[-axes:])
        return jnp.where(keep, x * (1 / (1 - self.rate)), 0)


class Attention(nn.Module):
    """Attention from `target` to `memory` (Eq. 7-8, 10-14, 17-21). What all images share has no batch axis.

    With one head the projections fold in pairs, `Wq Wk^T` and `Wv Wo`, which halves their cost. The
    parameters stay apart, so training is unchanged. Keys have no bias: the softmax would cancel it.
    """

    heads: int = 1
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32
    attention_fn: Callable[..., tuple[Array, Array]] = ops.attend
    in_init: Initializer = nn.initializers.xavier_uniform()
    out_init: Initializer = nn.initializers.xavier_uniform()

    @nn.compact
    def __call__(
        self,
        target: Float[Array, "*#B N D"],
        memory: Float[Array, "*#B M D"],
        bias: Float[Array, "*#B #heads #N M"] | None = None,
        deterministic: bool = True,
        batch: tuple[int, ...] = (),
    ) -> tuple[Float[Array, "*B N D"], Float[Array, "*B N M"]]:
        """The output, and the weights averaged over heads. `bias` is added to the logits."""
        width, dtype = target.shape[-1], self.dtype
        wq, wk, wv = (self.param(name, self.in_init, (width, width)) for name in ("wq", "wk", "wv"))
        wo = self.param("wo", self.out_init, (width, width))
        bq, bv, bo = (self.param(name, nn.initializers.zeros, (width,)) for name in ("bq", "bv", "bo"))
        scale = (width // self.heads) ** -0.5
        wq, bq, folded = wq * scale, bq * scale, self.heads == 1

        if not folded:
            query, key = ops.matmul(target, wq, dtype, bq), ops.matmul(memory, wk, dtype)
        elif memory.ndim < target.ndim:  # fold into the side that is computed once a batch
            query, key = target, memory @ (wk @ wq.T)
            bias = memory @ (wk @ bq) + (0 if bias is None else bias)
        else:
            query, key = ops.matmul(target, wq @ wk.T, dtype, bq @ wk.T), memory
        value = ops.matmul(memory, wv @ wo, dtype, bv @ wo) if folded else ops.matmul(memory, wv, dtype, bv)

        drop = Dropout(self.dropout, deterministic, batch)
        dropout = None if deterministic or not self.dropout else lambda weights: drop(weights, 3)
        split = (x.reshape(*x.shape[:-1], self.heads, -1) for x in (query, key, value))
        output, weights = self.attention_fn(*split, bias, dropout, dtype)
        output = output.reshape(*output.shape[:-2], width)
        return output + ops.spread(bo, output) if folded else ops.matmul(output, wo, dtype, bo), weights.mean(-3)


class FeedForward(nn.Module):
    """Eq. 15 and 22, with the residual and the norm."""

    width: int
    dropout: float
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "B N D"], deterministic: bool) -> Float[Array, "B N D"]:
        drop = Dropout(self.dropout, deterministic)
        hidden = drop(nn.relu(Linear(self.width, self.dtype, name="expand")(x)))
        return LayerNorm(dtype=self.dtype, name="norm")(
            x + drop(Linear(x.shape[-1], self.dtype, name="contract")(hidden))
        )


class Stack(nn.Module, kw_only=True):  # type: ignore[call-arg]
    """The fields that the encoder and the decoders share. Their width is that of their input."""

    layers: int = 1
    heads: int = 1
    ffn_width: int = 512
    dropout: float = 0.4
    dtype: DTypeLike = jnp.float32
    attention_fn: Callable[..., tuple[Array, Array]] = ops.attend
