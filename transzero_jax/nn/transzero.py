"""TransZero++: two attribute-guided transformers whose attribute scores are fused."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from transzero_jax.nn.decoders import AttributeDecoder, VisualDecoder
from transzero_jax.nn.encoder import GeometryEncoder
from transzero_jax.nn.layers import Dropout, Linear
from transzero_jax.nn.ops import unit
from transzero_jax.nn.outputs import Outputs


class TransZeroPP(nn.Module):
    """TransZero++ (Eq. 1-24 and 33), with the authors' settings for CUB. With `vat=False` it is TransZero.

    Each sub-net has a `GeometryEncoder` and a decoder, and most fields are handed on to them.

    Attributes:
        width: D, which the regions are embedded at. `embed_relu` adds the paper's ReLU and dropout.
        avt, vat, alpha: the sub-nets, and AVT's share of the score.
        avt_init, vat_init: each decoder's `mapping_init`.
        normalize_regions: whether each region is L2-normalised first.

    The authors L2-normalise the attribute vectors once and then train them: to do so, put them among
    the parameters that you differentiate. Dropout needs `deterministic=False` and a "dropout" key.

    Example:
        model = TransZeroPP(width=300, dtype=jnp.bfloat16)
        variables = model.init(key, regions, attribute_vectors, class_attributes)  # [B,H,W,F], [A,V], [C,A]
        model.apply(variables, regions, attribute_vectors, class_attributes).scores  # [B,C]
    """

    width: int = 300
    ffn_width: int = 512
    encoder_layers: int = 1
    encoder_heads: int = 1
    decoder_layers: int = 1
    heads: int = 1
    self_attention: bool = True
    dropout: float = 0.4
    avt: bool = True
    vat: bool = True
    alpha: float = 0.9
    avt_init: float = 1.0
    vat_init: float = 0.0
    geometry: str = "sinusoids"
    embed_relu: bool = False
    full_w_att: bool = False
    normalize_regions: bool = True
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        regions: Float[Array, "B H W F"],
        attribute_vectors: Float[Array, "A V"],
        class_attributes: Float[Array, "C A"],
        deterministic: bool = True,
    ) -> Outputs:
        subnets = [name for name, used in (("avt", self.avt), ("vat", self.vat)) if used]
        # One product embeds the regions for both sub-nets.
        x = Linear(len(subnets) * self.width, self.dtype, name="embed")(
            unit(regions) if self.normalize_regions else regions
        )
        if self.embed_relu:
            x = Dropout(self.dropout, deterministic)(nn.relu(x))

        shared = {"ffn_width": self.ffn_width, "dropout": self.dropout, "dtype": self.dtype}
        encoder = shared | {"layers": self.encoder_layers, "heads": self.encoder_heads, "geometry": self.geometry}
        decoder = shared | {"layers": self.decoder_layers, "heads": self.heads, "self_attention": self.self_attention}
        branches, stages, attention = {}, {}, None
        for name, embedded in zip(subnets, jnp.split(x, len(subnets), -1), strict=True):
            memory = GeometryEncoder(**encoder, name=f"{name}_encoder")(embedded, deterministic)
            if name == "avt":
                decoded = AttributeDecoder(self.avt_init, **decoder, name="avt_decoder")(
                    memory, attribute_vectors, deterministic
                )
                if self.decoder_layers:
                    attention = decoded.attention.reshape(len(regions), -1, *regions.shape[1:3])
            else:
                decoded = VisualDecoder(self.vat_init, self.full_w_att, **decoder, name="vat_decoder")(
                    memory, attribute_vectors, embedded.reshape(memory.shape), deterministic
                )
            branches[name] = decoded.attributes
            if self.encoder_layers:
                stages[f"{name.upper()} encoder"] = memory.mean(1, jnp.float32)
            stages[f"{name.upper()} decoder"] = decoded.features.mean(1, jnp.float32)
        return Outputs.of(branches, unit(class_attributes), self.alpha)._replace(stages=stages, attention=attention)
