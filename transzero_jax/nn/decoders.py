"""The decoders of the two sub-nets (Eq. 10-24)."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from transzero_jax.nn import ops
from transzero_jax.nn.layers import Attention, Dropout, FeedForward, LayerNorm, Linear, Stack, fan_in_uniform

# PyTorch draws Q, K and V as one Xavier-uniform 3D x D matrix.
_JOINT_XAVIER = nn.initializers.variance_scaling(0.5, "fan_in", "uniform")


class Decoded(NamedTuple):
    """A decoder's attribute scores, its decoded targets, and its last layer's cross-attention."""

    attributes: Float[Array, "B A"]
    features: Float[Array, "B N D"]
    attention: Float[Array, "B N M"] | None


class _Decoder(Stack, kw_only=True):  # type: ignore[call-arg]
    self_attention: bool = True

    def _decode(
        self, target: Float[Array, "*#B N D"], memory: Float[Array, "*#B M D"], deterministic: bool
    ) -> tuple[Float[Array, "B N D"], Float[Array, "B N M"] | None]:
        """Post-norm layers. With none, each target gets the mean of what it would have attended to."""
        batch = target.shape[:-2] or memory.shape[:-2]
        if not self.layers:
            return jnp.broadcast_to(memory.mean(-2, keepdims=True), batch + target.shape[-2:]), None
        drop, inits = Dropout(self.dropout, deterministic, batch), (_JOINT_XAVIER, fan_in_uniform(target.shape[-1]))

        def attend(name: str, i: int, x: Array, source: Array) -> tuple[Array, Array]:
            attention = Attention(self.heads, self.dropout, self.dtype, self.attention_fn, *inits, name=f"{name}{i}")
            y, weights = attention(x, source, None, deterministic, batch)
            return LayerNorm(dtype=self.dtype, name=f"{name}_norm{i}")(x + drop(y)), weights

        for i in range(self.layers):
            if self.self_attention:
                target, _ = attend("self", i, target, target)
            target, weights = attend("cross", i, target, memory)
            target = FeedForward(self.ffn_width, self.dropout, self.dtype, name=f"ffn{i}")(target, deterministic)
        return target, weights


class AttributeDecoder(_Decoder):
    """Attributes attend to regions, and each gets a score, psi (Eq. 10-16).

    Attributes:
        layers, heads, ffn_width, dropout, self_attention, dtype, attention_fn: as in any transformer.
        mapping_init: the standard deviation that Eq. 16's matrix starts with.

    Example:
        decoded, variables = AttributeDecoder().init_with_output(key, memory, attribute_vectors)  # [B,R,D], [A,V]
        decoded.attributes, decoded.attention  # [B,A], [B,A,R]
    """

    mapping_init: float = 1.0

    @nn.compact
    def __call__(
        self, memory: Float[Array, "B R D"], attribute_vectors: Float[Array, "A V"], deterministic: bool = True
    ) -> Decoded:
        width = memory.shape[-1]
        queries = Linear(width, self.dtype, name="embed")(attribute_vectors)
        features, attention = self._decode(queries, memory, deterministic)
        mapping = self.param("mapping", nn.initializers.normal(self.mapping_init), (attribute_vectors.shape[-1], width))
        return Decoded((attribute_vectors @ mapping * features).sum(-1), features, attention)


class VisualDecoder(_Decoder):
    """Regions attend to attributes, and their scores are mapped to the attributes', Psi (Eq. 17-24).

    Attributes:
        layers, heads, ffn_width, dropout, self_attention, dtype, attention_fn: as in any transformer.
        mapping_init: the standard deviation that Eq. 23's matrix starts with.
        full_w_att: whether all of Eq. 24's matrix takes part, as in the paper, or its diagonal, as released.

    `embedded` is the regions before the encoder, which Eq. 24 reads. It defaults to `memory`.

    Example:
        decoded, variables = VisualDecoder().init_with_output(key, memory, attribute_vectors)  # [B,R,D], [A,V]
        decoded.attributes, decoded.attention  # [B,A], [B,R,A]
    """

    mapping_init: float = 0.0
    full_w_att: bool = False

    @nn.compact
    def __call__(
        self,
        memory: Float[Array, "B R D"],
        attribute_vectors: Float[Array, "A V"],
        embedded: Float[Array, "B R D"] | None = None,
        deterministic: bool = True,
    ) -> Decoded:
        width = memory.shape[-1]
        keys = Linear(width, self.dtype, name="embed")(attribute_vectors)
        features, attention = self._decode(memory, keys, deterministic)
        mapping = self.param("mapping", nn.initializers.normal(self.mapping_init), (width, width))
        region_scores = (ops.matmul(memory, mapping, self.dtype).astype(jnp.float32) * features).sum(-1)  # Eq. 23
        summary = ops.exact(region_scores[:, None], memory if embedded is None else embedded)[:, 0]
        if self.full_w_att:
            summary @= self.param("matrix", nn.initializers.normal(width**-0.5), (width, width))
        else:
            summary *= self.param("diagonal", nn.initializers.normal(1.0), (width,))
        return Decoded(ops.exact(summary, keys.T), features, attention)
