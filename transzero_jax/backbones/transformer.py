"""The block that ViT, DINOv2 and the text encoder share."""

import flax.linen as nn
from jaxtyping import Array, Float

from transzero_jax.layers.attention import Attention
from transzero_jax.layers.basic import LayerNorm, Linear


class Block(nn.Module):
    heads: int
    ffn_width: int
    epsilon: float
    norm_first: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "B N D"], bias: Float[Array, "B 1 1 N"] | float = 0.0) -> Float[Array, "B N D"]:
        def attend(y: Array) -> Array:
            y, weights = Attention(self.heads, name="attention")(y, y, bias)
            self.sow("intermediates", "weights", weights)
            return y

        def feed_forward(y: Array) -> Array:
            y = nn.gelu(Linear(self.ffn_width, name="expand")(y), approximate=False)
            return Linear(x.shape[-1], name="contract")(y)

        for i, branch in enumerate((attend, feed_forward)):
            norm = LayerNorm(self.epsilon, name=f"norm{i}")
            x = x + branch(norm(x)) if self.norm_first else norm(x + branch(x))
        return x
