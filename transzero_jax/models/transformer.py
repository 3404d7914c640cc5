"""The feature augmentation encoder, and the decoder of both sub-nets."""

import flax.linen as nn
from jaxtyping import Array, Float

from transzero_jax.layers.attention import Attention
from transzero_jax.layers.basic import LayerNorm, Linear, fan_in_uniform
from transzero_jax.layers.dropout import Dropout

# PyTorch draws Q, K and V as one Xavier-uniform 3D x D matrix.
_JOINT_XAVIER = nn.initializers.variance_scaling(0.5, "fan_in", "uniform")


class FeedForward(nn.Module):
    """Eq. 15 and 22, with the residual and the norm."""

    width: int
    dropout: float

    @nn.compact
    def __call__(self, x: Float[Array, "B N D"]) -> Float[Array, "B N D"]:
        drop = Dropout(self.dropout)
        hidden = drop(nn.relu(Linear(self.width, name="expand")(x)))
        return LayerNorm(name="norm")(x + drop(Linear(x.shape[-1], name="contract")(hidden)))


class EncoderLayer(nn.Module):
    """Eq. 7-9. As released, it has a fixed rate of dropout on its weights, and two residuals from `x`."""

    heads: int
    ffn_width: int
    dropout: float

    @nn.compact
    def __call__(self, x: Float[Array, "B R D"], geometry: Float[Array, "R R"] | float) -> Float[Array, "B R D"]:
        drop = Dropout(self.dropout)
        z, _ = Attention(self.heads, 0.1, name="attention")(x, x, -geometry)
        z = LayerNorm(name="inner_norm")(x + drop(z))
        z = LayerNorm(name="outer_norm")(x + drop(z))
        return FeedForward(self.ffn_width, self.dropout, name="ffn")(z)


class DecoderLayer(nn.Module):
    """Eq. 10-15 with attributes as the target, Eq. 17-22 with regions. Attributes have no batch axis."""

    heads: int
    ffn_width: int
    dropout: float
    self_attention: bool

    @nn.compact
    def __call__(
        self, target: Float[Array, "*#B N D"], memory: Float[Array, "*#B M D"]
    ) -> tuple[Float[Array, "B N D"], Float[Array, "B N M"]]:
        batch = target.shape[:-2] or memory.shape[:-2]

        def attend(name: str, x: Array, source: Array) -> tuple[Array, Array]:
            attention = Attention(self.heads, self.dropout, _JOINT_XAVIER, fan_in_uniform(x.shape[-1]), name=name)
            y, weights = attention(x, source, batch=batch)
            return LayerNorm(name=f"{name}_norm")(x + Dropout(self.dropout)(y, batch + y.shape[-2:])), weights

        if self.self_attention:
            target, _ = attend("self", target, target)
        target, weights = attend("cross", target, memory)
        return FeedForward(self.ffn_width, self.dropout, name="ffn")(target), weights
