"""ViT-ZSL's regressor."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from transzero_jax.nn import ops
from transzero_jax.nn.layers import fan_in_uniform
from transzero_jax.nn.outputs import Outputs


class ViTZSL(nn.Module):
    """A linear map, without bias, from a ViT's class token to the attributes. It has no dropout.

    Attributes:
        probabilities: whether scores are the released notebook's softmax of dot products, or the paper's cosines.
        dtype: of the map.

    Example:
        outputs, variables = ViTZSL().init_with_output(key, pooled, class_attributes)  # [B,F], [C,A]
        outputs.scores  # [B,C]
    """

    probabilities: bool = False
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, pooled: Float[Array, "B F"], class_attributes: Float[Array, "C A"], deterministic: bool = True
    ) -> Outputs:
        width, classes = pooled.shape[-1], ops.unit(class_attributes)
        # A random start would be far larger than the unit vectors that the paper regresses on.
        start = fan_in_uniform(width) if self.probabilities else nn.initializers.zeros
        attributes = ops.matmul(pooled, self.param("head", start, (width, classes.shape[-1])), self.dtype)
        outputs = Outputs.of({"head": attributes.astype(jnp.float32)}, classes)
        scores = nn.softmax(outputs.scores) if self.probabilities else ops.exact(ops.unit(attributes), classes.T)
        return outputs._replace(scores=scores)
