"""Dropout whose mask is a hash of each element's position, several times cheaper than Threefry."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray


def keep_mask(key: PRNGKeyArray, rate: float, shape: tuple[int, ...]) -> Bool[Array, "..."]:
    """True with probability `1 - rate`.

    An element's fate depends on the key and its flat index alone, so neither the number of devices
    nor padding at the end of the batch changes it.
    """
    first, second = jax.random.key_data(key)[:2]
    x = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape) * jnp.uint32(0x9E3779B1) + first
    x = (x ^ (x >> 16)) * jnp.uint32(0x21F0AAAD) + second
    x = (x ^ (x >> 15)) * jnp.uint32(0x735A2D97)
    return x >= jnp.uint32(rate * 2**32)


class Dropout(nn.Module):
    """Active exactly when `apply` is given a "dropout" key. Each call draws a new mask."""

    rate: float

    def __call__(self, x: Float[Array, "..."], shape: tuple[int, ...] | None = None) -> Float[Array, "..."]:
        """A `shape` with a batch axis gives each image its own mask, even where all share `x`."""
        if not (self.rate and self.has_rng("dropout")):
            return x
        keep = keep_mask(self.make_rng("dropout"), self.rate, shape or x.shape)
        return jnp.where(keep, x * (1 / (1 - self.rate)), 0)
