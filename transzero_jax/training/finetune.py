"""A backbone inside the training step."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, UInt8

from transzero_jax.nn import Features
from transzero_jax.nn.layers import keep_mask
from transzero_jax.parallel import devices, hosts


def tuned_features(
    backbone: Any, config: Any, params: Any, images: UInt8[Array, "B S S 3"], key: PRNGKeyArray | None
) -> Features:
    """With a `key` it is training. Only the backbone goes by micro-batches; the loss sees the whole batch."""
    if key is None:
        return backbone.apply(params, images)
    if config.data.flip:
        flipped = keep_mask(jax.random.fold_in(key, 2**31), 0.5, (len(images), 1, 1, 1))
        images = jnp.where(flipped, images[:, :, ::-1], images)
    count = config.backbone.micro_batches
    at_once = len(images) // (count * devices.padded_size(1, hosts.count()))
    remat = config.backbone.remat or backbone.needs_remat(at_once, images.shape[1])
    apply = functools.partial(backbone.apply, params, remat=remat)
    if count == 1:
        return apply(images)
    features = jax.lax.map(jax.checkpoint(apply), images.reshape(-1, count, *images.shape[1:]).swapaxes(0, 1))
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]), features)
