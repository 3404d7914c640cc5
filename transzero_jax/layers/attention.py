"""Scaled dot-product attention (Eq. 7-8, 10-14 and 17-21)."""

import flax.linen as nn
import jax
from jax.nn.initializers import Initializer
from jaxtyping import Array, Float

from transzero_jax.layers.basic import affine, spread
from transzero_jax.layers.dropout import Dropout
from transzero_jax.layers.products import product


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
        bias: Float[Array, "*#B #heads #N M"] | float = 0.0,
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

        query, key, value = (x.reshape(*x.shape[:-1], self.heads, -1).swapaxes(-2, -3) for x in (query, key, value))
        if folded and memory.ndim == 2:  # one flat product serves all images
            key, value = key[0], value[0]
        weights = jax.nn.softmax(product(query, key.mT) + bias)
        dropped = Dropout(self.dropout)(weights, batch + weights.shape[-3:] if batch else None)
        output = product(dropped, value).swapaxes(-2, -3)
        output = output.reshape(*output.shape[:-2], width)
        return output + spread(bo, output) if folded else affine(output, wo, bo), weights.mean(-3)
