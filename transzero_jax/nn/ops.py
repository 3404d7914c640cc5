"""The arithmetic that modules are built from. Only here does a CPU take another way than an accelerator."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from transzero_jax.nn import cpu


def unit(x: Float[Array, "*B D"]) -> Float[Array, "*B D"]:
    """L2-normalises the last axis, in float32. A zero row stays zero, with a finite gradient."""
    x = jnp.asarray(x, jnp.float32)
    return x * jax.lax.rsqrt(jnp.maximum((x * x).sum(-1, keepdims=True), 1e-24))


def activation(x: Float[Array, "..."], dtype: DTypeLike) -> Float[Array, "..."]:
    """`x` in the type that activations have."""
    return x.astype(jnp.float32 if cpu.active() else dtype)


def spread(row: Float[Array, " D"], like: Float[Array, "*B D"]) -> Float[Array, "*#B D"]:
    """A parameter that broadcasts over the rows of `like`."""
    return cpu.spread(row, like) if cpu.active() else row.astype(like.dtype)


def matmul(
    a: Float[Array, "*B N K"], b: Float[Array, "*#B K M"], dtype: DTypeLike, bias: Float[Array, " M"] | None = None
) -> Float[Array, "*B N M"]:
    """`a @ b + bias`, computed in `dtype`."""
    a, b = activation(a, dtype), activation(b, dtype)
    if cpu.active():
        return cpu.matmul(a, b, dtype, bias)
    return a @ b if bias is None else a @ b + bias.astype(dtype)


def exact(a: Float[Array, "*B N K"], b: Float[Array, "K M"]) -> Float[Array, "*B N M"]:
    """`a @ b` in true float32 on every device, for sums that cancel."""
    return jnp.matmul(jnp.asarray(a, jnp.float32), jnp.asarray(b, jnp.float32), precision="highest")


def convolve(
    x: Float[Array, "B H W I"], kernel: Float[Array, "K K I O"], stride: int, dtype: DTypeLike
) -> Float[Array, "B h w O"]:
    """A convolution with PyTorch's padding of half the kernel."""
    if len(kernel) == 1:
        return matmul(x[:, ::stride, ::stride], kernel[0, 0], dtype)
    plain = functools.partial(
        jax.lax.conv_general_dilated,
        window_strides=(stride, stride),
        padding=[(len(kernel) // 2,) * 2] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    x, kernel = activation(x, dtype), activation(kernel, dtype)
    return cpu.convolve(plain, x, kernel, stride, dtype) if cpu.active() else plain(x, kernel)


def attend(
    query: Float[Array, "*#B N heads D"],
    key: Float[Array, "*#B M heads D"],
    value: Float[Array, "*#B M heads D"],
    bias: Float[Array, "*#B #heads #N M"] | None,
    dropout: Callable[[Array], Array] | None,
    dtype: DTypeLike,
) -> tuple[Float[Array, "*B N heads D"], Float[Array, "*B heads N M"]]:
    """The default `attention_fn`: softmax(query key^T + bias) value, and the weights before `dropout`.

    The query is scaled already. Keys or queries that all images share come without a batch axis.
    """
    q, k, v = (x.swapaxes(-2, -3) for x in (query, key, value))
    if k.shape[:-2] == (1,):  # one flat product serves all images
        k, v = k[0], v[0]
    logits = matmul(q, k.mT, dtype).astype(jnp.float32)
    weights = jax.nn.softmax(logits if bias is None else logits + bias)
    if dropout or cpu.active() or not query.ndim == key.ndim == 4:
        return matmul(dropout(weights) if dropout else weights, v, dtype).swapaxes(-2, -3), weights
    # XLA computes `weights` only for a caller that reads them.
    inputs = (x.astype(dtype) for x in (query, key, value))
    return jax.nn.dot_product_attention(*inputs, None if bias is None else jnp.array(bias, ndmin=4), scale=1.0), weights
