"""The large products, which under mixed precision take bfloat16 operands and sum in float32."""

import functools

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float

# `with mixed(True):` turns mixed precision on for what is traced inside.
mixed = jax.make_user_context(default_value=False)
_LEAST_WIDTH = 32  # a narrower product gains less than its casts cost


def product(a: Float[Array, "*B N K"], b: Float[Array, "*#B K M"]) -> Float[Array, "*B N M"]:
    """`a @ b`. Products that do not come through here, such as the sums that cancel, stay in float32."""
    if b.ndim == 2 and a.ndim > 2:
        return product(a.reshape(-1, a.shape[-1]), b).reshape(*a.shape[:-1], -1)
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (jnp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    return _mixed_product(a, b) if is_halved(a, b) else a @ b


def is_halved(a: Float[Array, "*B N K"], b: Float[Array, "*B K M"]) -> bool:
    return mixed.value and min(*a.shape[-2:], b.shape[-1]) >= _LEAST_WIDTH


@jax.custom_vjp
def _mixed_product(a: Array, b: Array) -> Array:
    return _forward(a, b)[0]


def _forward(a: Array, b: Array) -> tuple[Array, tuple[Array, Array]]:
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return _summed(a, b), (a, b)


def _backward(operands: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    (a, b), gradient = operands, gradient.astype(jnp.bfloat16)
    if a.shape[-1] <= gradient.shape[-1]:  # transposes the narrower of the two
        return _summed(gradient, b.mT), _summed(a.mT, gradient)
    return _summed(gradient, b.mT), _summed(gradient.mT, a).mT


_mixed_product.defvjp(_forward, _backward)


@jax.custom_vjp
def add_bias(y: Float[Array, "N M"], bias: Float[Array, " M"]) -> Float[Array, "N M"]:
    """After a mixed product. It sums that product's bfloat16 gradient, so that none is stored in float32."""
    return y + bias


add_bias.defvjp(
    lambda y, bias: (y + bias, None),
    lambda _, y: (y, _summed(jnp.ones((8, len(y)), jnp.bfloat16), y.astype(jnp.bfloat16))[0]),
)


def _summed(a: Array, b: Array) -> Array:
    multiply = functools.partial(jnp.matmul, precision="default", preferred_element_type="float32")
    if jax.default_backend() != "cpu":
        return multiply(a, b)
    # A CPU's bfloat16 kernels cannot transpose, so XLA is kept from folding that into either end of the product.
    # The result gets no layout: if a program returned it, JAX 0.10 would misread that program's other results.
    a, b = (with_layout_constraint(x, Layout(tuple(range(x.ndim)))) for x in (a, b))
    return jax.lax.optimization_barrier(multiply(a, b))


def convolve(x: Float[Array, "B H W I"], kernel: Float[Array, "K K I O"], stride: int) -> Float[Array, "B h w O"]:
    """A convolution with PyTorch's padding of half the kernel."""
    if len(kernel) == 1:
        return product(x[:, ::stride, ::stride], kernel[0, 0])
    if not mixed.value or x.shape[-1] < _LEAST_WIDTH:
        return _convolve(x, kernel, stride)
    if jax.default_backend() == "cpu":
        return _by_patches(x, kernel, stride)
    return _convolve(x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16), stride).astype(jnp.float32)


def _convolve(x: Array, kernel: Array, stride: int) -> Array:
    padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, dimension_numbers=layout)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _by_patches(x: Array, kernel: Array, stride: int) -> Array:
    """A CPU has bfloat16 products but no such convolution. Patches are cut as integers, which XLA does not widen."""
    (rows, columns), size, margin = x.shape[1:3], range(len(kernel)), (len(kernel) // 2,) * 2
    x = jax.lax.optimization_barrier(jnp.pad(x.astype(jnp.bfloat16), ((0, 0), margin, margin, (0, 0))).view(jnp.uint16))
    patches = jnp.concatenate([x[:, i : i + rows : stride, j : j + columns : stride] for i in size for j in size], -1)
    return product(patches.view(jnp.bfloat16), kernel.reshape(-1, kernel.shape[-1]))


_by_patches.defvjp(
    lambda x, kernel, stride: (_by_patches(x, kernel, stride), (x, kernel)),
    lambda stride, operands, gradient: jax.vjp(functools.partial(_convolve, stride=stride), *operands)[1](gradient),
)
