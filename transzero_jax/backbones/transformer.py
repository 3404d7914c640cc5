"""The block that ViT, DINOv2 and the text encoder share."""

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from transzero_jax.layers.attention import Attention
from transzero_jax.layers.basic import LayerNorm, Linear


@jax.checkpoint  # so that the backward pass keeps one array, not three
def _gelu(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """The exact one. Linen's goes by erfc, which takes a CPU twice as long."""
    return x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5))


class Block(nn.Module):
    heads: int
    ffn_width: int
    epsilon: float
    norm_first: bool = True

    @nn.compact
    def __call__(
        self, x: Float[Array, "B N D"], bias: Float[Array, "B 1 1 N"] | float = 0.0, tokens: slice = slice(None)
    ) -> Float[Array, "B n D"]:
        """Only `tokens` are computed. They attend to all."""

        def attend(y: Array) -> Array:
            y, weights = Attention(self.heads, name="attention")(y[:, tokens], y, bias)
            self.sow("intermediates", "weights", weights)
            return y

        def feed_forward(y: Array) -> Array:
            return Linear(x.shape[-1], name="contract")(_gelu(Linear(self.ffn_width, name="expand")(y)))

        for i, (branch, kept) in enumerate(((attend, tokens), (feed_forward, slice(None)))):
            norm = LayerNorm(self.epsilon, name=f"norm{i}")
            x = x[:, kept] + branch(norm(x)) if self.norm_first else norm(x[:, kept] + branch(x))
        return x
