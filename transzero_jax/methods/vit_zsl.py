"""ViT-ZSL. Its two recipes fine-tune the backbone, and differ in the loss."""

import flax.linen as nn
from jaxtyping import Array, Float

from transzero_jax.methods.method import register_method
from transzero_jax.methods.transzero_pp import CompositeLoss
from transzero_jax.nn import Features, Outputs, ViTZSL


class OnPooled(ViTZSL):
    def __call__(
        self, features: Features, class_attributes: Float[Array, "C A"], deterministic: bool = True
    ) -> Outputs:
        return super().__call__(features.pooled, class_attributes)


@register_method("vit_zsl")
class ViTZSLMethod(CompositeLoss):
    needs_regions = False
    settings = {"model.probabilities": False}

    def model(self) -> nn.Module:
        return OnPooled(self.config.model.probabilities)
