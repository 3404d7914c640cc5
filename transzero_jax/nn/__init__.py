"""The papers' models as pure Flax Linen modules. They need only JAX and Flax."""

from transzero_jax.nn.decoders import AttributeDecoder, Decoded, VisualDecoder
from transzero_jax.nn.encoder import GeometryEncoder
from transzero_jax.nn.ops import unit
from transzero_jax.nn.outputs import Features, Outputs
from transzero_jax.nn.transzero import TransZeroPP
from transzero_jax.nn.vit_zsl import ViTZSL

__all__ = [
    "AttributeDecoder",
    "Decoded",
    "Features",
    "GeometryEncoder",
    "Outputs",
    "TransZeroPP",
    "ViTZSL",
    "VisualDecoder",
    "unit",
]
