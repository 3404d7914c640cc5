"""Scaled dot-product attention (Eq. 7-8, 10-14 and 17-21)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jaxtyping import Array, Float

from transzero_jax.layers.basic import affine
from transzero_jax.layers.dropout import Dropout


class Attention(nn.Module):
    """Attention from `target` to `memory`. One that all images share comes without a batch axis.

    With one head the projections fold in pairs, `Wq Wk^T` and `Wv Wo`, which halves their cost. The
    parameters stay apart, so training is unchanged. Keys have no bias: the softmax would cancel it.
    """

    heads: int = 1
    dropout: float = 0.0
    in_init: Initializer = nn.initializers.xavier_uniform()
    out_init: Initializer = nn.initializers.xavier_uniform()

    @nn.compact
    def __call__(
        self,
        target: Float[Array, "*#B N D"],
        memory: Float[Array, "*#B M D"],
        bias: Float[Array, "*#B #N M"] | float = 0.0,
        batch: tuple[int, ...] = (),
    ) -> tuple[Float[Array, "*B N D"], Float[Array, "*B N M"]]:
        """Returns the output, and the weights averaged over heads.

        `bias` is added to the logits. `batch` is the batch's shape, if neither input has it.
        """
        width = target.shape[-1]
        wq, wk, wv = (self.param(name, self.in_init, (width, width)) for name in ("wq", "wk", "wv"))
        wo = self.param("wo", self.out_init, (width, width))
        bq, bv, bo = (self.param(name, nn.initializers.zeros, (width,)) for name in ("bq", "bv", "bo"))
        scale = (width // self.heads) ** -0.5
        wq, bq, folded = wq * scale, bq * scale, self.heads == 1

        if not folded:
            query, key = affine(target, wq, bq), affine(memory, wk)
        elif memory.ndim < target.ndim:  # fold into the side that is computed once a batch
            query, key, bias = target, memory @ (wk @ wq.T), bias + memory @ (wk @ bq)
        else:
            query, key = affine(target, wq @ wk.T, bq @ wk.T), memory
        value = affine(memory, wv @ wo, bv @ wo) if folded else affine(memory, wv, bv)

        drop = Dropout(self.dropout)
        outputs, weights = [], []
        for q, k, v in zip(*(jnp.split(x, self.heads, -1) for x in (query, key, value)), strict=True):
            weights.append(jax.nn.softmax(_matmul(q, k.mT) + bias))
            outputs.append(_matmul(drop(weights[-1], batch), v))
        output = jnp.concatenate(outputs, -1)
        return output + bo if folded else affine(output, wo, bo), sum(weights) / self.heads


def _matmul(a: Float[Array, "*#B N K"], b: Float[Array, "*#B K M"]) -> Float[Array, "*B N M"]:
    """`a @ b`, in the forms that need no transposed copy of the result."""
    if b.ndim == 2:
        return affine(a, b)
    return jnp.broadcast_to(a, b.shape[:-2] + a.shape[-2:]) @ b
