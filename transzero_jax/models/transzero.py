"""TransZero++: two attribute-guided transformers whose attribute scores are fused."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from transzero_jax.layers.basic import Features, Linear, affine, unit
from transzero_jax.layers.dropout import Dropout
from transzero_jax.models.closed_form import Moments, Prototypes, centred, compressed, constant, pool
from transzero_jax.models.geometry import Geometry
from transzero_jax.models.outputs import Outputs
from transzero_jax.models.transformer import DecoderLayer, EncoderLayer


class TransZero(nn.Module):
    """The fields are those of `config.model`; docs/configuration.md explains each.

    `rms_pooling` is for a ResNet, which has no class token for the prototypes.
    Dropout is on when `apply` is given a "dropout" key.
    """

    vector_width: int = 300
    width: int = 300
    ffn_width: int = 512
    encoder_layers: int = 1
    decoder_layers: int = 1
    heads: int = 1
    encoder_heads: int = 1
    geometry: str = "sinusoids"
    embed_relu: bool = False
    full_w_att: bool = False
    self_attention: bool = True
    dropout: float = 0.4
    normalize_vectors: bool = False
    avt: bool = True
    vat: bool = True
    avt_init: float = 1.0
    vat_init: float = 0.0
    alpha: float = 0.9
    standardize: bool = False
    cosine_scale: float = 0.0
    attribute_power: float = 0.5
    prototype_weight: float = 0.0
    feature_ridge: float = 1.0
    class_ridge: float = 0.2
    class_sharpness: float = 0.7
    rms_pooling: bool = False

    @nn.compact
    def __call__(self, features: Features, class_attributes: Float[Array, "C A"]) -> Outputs:
        regions, pooled = (x.astype(jnp.float32) for x in features)
        batch, rows, columns, _ = regions.shape
        count = class_attributes.shape[-1]
        vectors = self.param("vectors", nn.initializers.normal(self.vector_width**-0.5), (count, self.vector_width))
        if self.normalize_vectors:
            vectors = unit(vectors)
        if self.standardize:
            vectors = unit(vectors - vectors.mean(0)) * self.vector_width**0.5
        embedded = self._embed(regions.reshape(batch, rows * columns, -1))

        stages, branches, attention = {"backbone": pooled}, {}, None
        if self.avt:
            memory = self._encode("avt", embedded[0], rows, columns)
            decoded, attention = self._decode("avt", Linear(self.width, name="avt_vectors")(vectors), memory)
            mapping = self.param("avt_mapping", nn.initializers.normal(self.avt_init), (self.vector_width, self.width))
            branches["avt"] = (vectors @ mapping * decoded).sum(-1)  # Eq. 16
            stages |= {"AVT encoder": memory.mean(1)} if self.encoder_layers else {}
            stages |= {"AVT decoder": decoded.mean(1)}

        if self.vat:
            memory = self._encode("vat", embedded[-1], rows, columns)
            embedded_vectors = Linear(self.width, name="vat_vectors")(vectors)
            decoded, _ = self._decode("vat", memory, embedded_vectors)
            mapping = self.param("vat_mapping", nn.initializers.normal(self.vat_init), (self.width, self.width))
            region_scores = (affine(memory, mapping) * decoded).sum(-1)  # Eq. 23
            summary = self._w_att(jnp.einsum("br,brd->bd", region_scores, embedded[-1]))
            branches["vat"] = summary @ embedded_vectors.T  # Eq. 24
            stages |= {"VAT encoder": memory.mean(1)} if self.encoder_layers else {}
            stages |= {"VAT decoder": jnp.broadcast_to(decoded, memory.shape).mean(1)}

        scale, classes = 1.0, unit(class_attributes)
        if self.cosine_scale:
            scale, centre = self.cosine_scale, constant(self, "centre", (count,))
            classes = centred(class_attributes, centre, self.attribute_power)
            branches = {name: unit(x) for name, x in branches.items()}
        logits = {name: scale * x @ classes.T for name, x in branches.items()}
        attributes, *other = branches.values()
        if other:
            attributes = self.alpha * attributes + (1 - self.alpha) * other[0]
        scores = scale * attributes @ classes.T  # Eq. 33, before its bias
        if self.prototype_weight:
            prototypes = Prototypes(self.class_sharpness, name="prototypes")
            scores += self.prototype_weight * (scale * prototypes(pool(features, self.rms_pooling), classes) - scores)
        stages["attribute scores"] = attributes
        attention = None if attention is None else attention.reshape(batch, count, rows, columns)
        return Outputs(scores, attributes, classes, branches, logits, stages, attention)

    def _embed(self, x: Float[Array, "B R F"]) -> list[Float[Array, "B R D"]]:
        """U(x) of each sub-net, from one product."""
        channels, count = x.shape[-1], self.avt + self.vat
        if self.standardize:
            x = (x - constant(self, "region_mean", (channels,))) / constant(self, "region_std", (channels,), 1.0)
        else:
            x = unit(x)
        x = Linear(count * self.width, name="embed")(x)
        return jnp.split(Dropout(self.dropout)(nn.relu(x)) if self.embed_relu else x, count, -1)

    def _w_att(self, x: Float[Array, "B D"]) -> Float[Array, "B D"]:
        """W_att of Eq. 24. As released, only its diagonal takes part."""
        if self.full_w_att:
            return x @ self.param("vat_matrix", nn.initializers.normal(self.width**-0.5), (self.width, self.width))
        return x * self.param("vat_diagonal", nn.initializers.normal(1.0), (self.width,))

    def _encode(self, name: str, x: Float[Array, "B R D"], rows: int, columns: int) -> Float[Array, "B R D"]:
        """Eq. 1-9."""
        subtracts = self.encoder_layers and self.geometry != "none"
        geometry = Geometry(self.geometry, name=f"{name}_geometry")(rows, columns) if subtracts else 0.0
        for i in range(self.encoder_layers):
            x = EncoderLayer(self.encoder_heads, self.ffn_width, self.dropout, name=f"{name}_encoder{i}")(x, geometry)
        return x

    def _decode(
        self, name: str, target: Float[Array, "*#B N D"], memory: Float[Array, "*#B M D"]
    ) -> tuple[Float[Array, "B N D"], Float[Array, "B N M"] | None]:
        """The decoded target, and the last layer's cross-attention. With no layers, each target gets the mean."""
        if not self.decoder_layers:
            return memory.mean(-2, keepdims=True), None
        for i in range(self.decoder_layers):
            layer = DecoderLayer(
                self.heads, self.ffn_width, self.dropout, self.self_attention, name=f"{name}_decoder{i}"
            )
            target, attention = layer(target, memory)
        return target, attention

    @property
    def needs_moments(self) -> bool:
        return self.standardize or bool(self.cosine_scale or self.prototype_weight)

    @nn.nowrap
    def solve(self, moments: Moments, seen: Float[np.ndarray, "S A"]) -> dict[str, Any]:
        """The "constants" collection, from the training photos and the seen classes' attributes."""
        constants: dict[str, Any] = {}
        attributes = jnp.asarray(seen)
        classes = unit(attributes)
        if self.standardize:
            constants |= {"region_mean": moments.region_mean, "region_std": moments.region_std}
        if self.cosine_scale:
            constants["centre"] = compressed(attributes, self.attribute_power).mean(0)
            classes = centred(attributes, constants["centre"], self.attribute_power)
        if self.prototype_weight:
            prototypes, ridges = Prototypes(self.class_sharpness, parent=None), (self.feature_ridge, self.class_ridge)
            constants["prototypes"] = prototypes.solve(moments, np.asarray(classes), ridges)
        return constants
