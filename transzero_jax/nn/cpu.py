"""All that exists only to make a CPU fast. No accelerator runs any of it.

A CPU has bfloat16 products, but no other bfloat16 arithmetic. So here `dtype` is that of the large
products' operands, and activations stay float32.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jax.typing import DTypeLike
from jaxtyping import Array, Float

# `with disabled(True):` builds what is traced inside as for an accelerator.
disabled = jax.make_user_context(default_value=False)
_LEAST_WIDTH = 32  # a narrower product gains less than its casts cost


def active() -> bool:
    """Whether programs are being built for a CPU."""
    return not disabled.value and jax.default_backend() == "cpu"


def compiler_options(dtype: DTypeLike, backward: bool) -> dict[str, str | int] | None:
    """YNNPACK has the bfloat16 kernels. Its sums are faster too, but keep XLA from fusing a gradient's."""
    if not active():
        return None
    kernels = [] if dtype != jnp.bfloat16 else ["INDIVIDUAL_DOT"] if backward else ["INDIVIDUAL_DOT", "REDUCE"]
    return {
        "xla_cpu_experimental_ynn_fusion_type": ",".join(f"LIBRARY_FUSION_TYPE_{name}" for name in kernels),
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        "xla_cpu_prefer_vector_width": 512,
    }


def spread(row: Float[Array, " D"], like: Float[Array, "*B D"]) -> Float[Array, "*B D"]:
    """Broadcasts by an outer product, whose gradient is several times faster than a sum over rows."""
    return (jnp.ones((like.size // len(row), 1), row.dtype) @ row[None]).reshape(like.shape)


def matmul(
    a: Float[Array, "*B N K"], b: Float[Array, "*#B K M"], dtype: DTypeLike, bias: Float[Array, " M"] | None = None
) -> Float[Array, "*B N M"]:
    """`a @ b + bias` in float32, as one flat product where `b` has no batch axis."""
    if b.ndim == 2 and a.ndim != 2:
        return matmul(a.reshape(-1, a.shape[-1]), b, dtype, bias).reshape(*a.shape[:-1], -1)
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (jnp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    if dtype == jnp.bfloat16 and min(*a.shape[-2:], b.shape[-1]) >= _LEAST_WIDTH:
        y = _halved(*_vary_alike(a, b))
        return y if bias is None else _add_bias(*_vary_alike(y, bias))
    y = a @ b
    return y if bias is None else y + spread(bias, y)


def _vary_alike(a: Array, b: Array) -> tuple[Array, Array]:
    """Under `shard_map`, a custom gradient needs operands that vary over the same axes. Adding zeros sees to that."""
    return a + jnp.zeros_like(b, a.dtype, ()), b + jnp.zeros_like(a, b.dtype, ())


@jax.custom_vjp
def _halved(a: Array, b: Array) -> Array:
    return _halved_forward(a, b)[0]


def _halved_forward(a: Array, b: Array) -> tuple[Array, tuple[Array, Array]]:
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return _summed(a, b), (a, b)


def _halved_backward(operands: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    (a, b), gradient = operands, gradient.astype(jnp.bfloat16)
    if a.shape[-1] <= gradient.shape[-1]:  # transposes the narrower of the two
        return _summed(gradient, b.mT), _summed(a.mT, gradient)
    return _summed(gradient, b.mT), _summed(gradient.mT, a).mT


_halved.defvjp(_halved_forward, _halved_backward)


@jax.custom_vjp
def _add_bias(y: Float[Array, "N M"], bias: Float[Array, " M"]) -> Float[Array, "N M"]:
    """The bias's gradient is summed from the product's bfloat16 one, so that none is stored in float32."""
    return y + bias


_add_bias.defvjp(
    lambda y, bias: (y + bias, None),
    lambda _, y: (y, _summed(jnp.ones((8, len(y)), jnp.bfloat16), y.astype(jnp.bfloat16))[0]),
)


def _summed(a: Array, b: Array) -> Array:
    """The bfloat16 kernels cannot transpose, so XLA is kept from folding that into either end of the product.

    The result gets no layout: if a program returned it, JAX could misread that program's other results.
    """
    a, b = (with_layout_constraint(x, Layout(tuple(range(x.ndim)))) for x in (a, b))
    return jax.lax.optimization_barrier(jnp.matmul(a, b, precision="default", preferred_element_type="float32"))


def convolve(exact: Callable[[Array, Array], Array], x: Array, kernel: Array, stride: int, dtype: DTypeLike) -> Array:
    """The convolution `exact`. There is none in bfloat16, so that becomes a product with the patches."""
    if dtype == jnp.bfloat16 and x.shape[-1] >= _LEAST_WIDTH:
        return _by_patches(exact, stride, x, kernel)
    return exact(x, kernel)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _by_patches(exact: Callable[[Array, Array], Array], stride: int, x: Array, kernel: Array) -> Array:
    """Patches are cut as integers, which XLA does not widen."""
    (rows, columns), size, margin = x.shape[1:3], range(len(kernel)), (len(kernel) // 2,) * 2
    x = jax.lax.optimization_barrier(jnp.pad(x.astype(jnp.bfloat16), ((0, 0), margin, margin, (0, 0))).view(jnp.uint16))
    patches = jnp.concatenate([x[:, i : i + rows : stride, j : j + columns : stride] for i in size for j in size], -1)
    return matmul(patches.view(jnp.bfloat16), kernel.reshape(-1, kernel.shape[-1]), jnp.bfloat16)


_by_patches.defvjp(
    lambda exact, stride, x, kernel: (_by_patches(exact, stride, x, kernel), (x, kernel)),
    lambda exact, stride, operands, gradient: jax.vjp(exact, *operands)[1](gradient),
)
