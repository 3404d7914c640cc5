"""ViT-ZSL: a linear map from the class token to the attributes."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from transzero_jax.layers.basic import Features, fan_in_uniform, unit
from transzero_jax.models.outputs import Outputs


class ViTZSL(nn.Module):
    """Scores are cosines, as in the paper, or with `probabilities` the notebook's softmax of dot products."""

    probabilities: bool = False
    needs_moments = False

    @nn.compact
    def __call__(self, features: Features, class_attributes: Float[Array, "C A"]) -> Outputs:
        pooled, classes = features.pooled.astype(jnp.float32), unit(class_attributes)
        width = pooled.shape[-1]
        # A random start would be far larger than the unit vectors that the paper regresses on.
        start = fan_in_uniform(width) if self.probabilities else nn.initializers.zeros
        attributes = pooled @ self.param("head", start, (width, classes.shape[-1]))
        logits = attributes @ classes.T
        scores = nn.softmax(logits) if self.probabilities else unit(attributes) @ classes.T
        stages = {"backbone": pooled, "attribute scores": attributes}
        return Outputs(scores, attributes, classes, {"head": attributes}, {"head": logits}, stages)
