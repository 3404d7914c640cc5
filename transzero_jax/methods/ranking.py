"""DeViSE, ALE and SJE, as in Xian et al.'s benchmark: one bilinear score, trained by three ranking losses."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from transzero_jax import losses
from transzero_jax.config.settings import weight
from transzero_jax.methods.data import TrainingData
from transzero_jax.methods.method import Batch, Method, Variables, register_method
from transzero_jax.nn import Features, Outputs, ops, unit


class Compatibility(nn.Module):
    """x^T W z, between a photo's standardised vector and a class's attributes, both of unit length."""

    @nn.compact
    def __call__(
        self, features: Features, class_attributes: Float[Array, "C A"], deterministic: bool = True
    ) -> Outputs:
        constants = self.variables["constants"]
        x = unit((unit(features.pooled) - constants["mean"]) / constants["std"])
        kernel = self.param("kernel", nn.initializers.normal(0.01), (x.shape[-1], class_attributes.shape[-1]))
        return Outputs.of({"head": ops.exact(x, kernel)}, unit(class_attributes))


class Ranking(Method):
    """Each seen class but the true one has a hinge: how far it is from lying `loss.margin` below that."""

    needs_regions = False
    settings = {
        "loss.margin": weight(1.0),
        "train.epochs": 50,
        "train.patience": 5,
        "train.learning_rate": 1e-2,
        "train.weight_decay": 0.0,
        "train.averaging": True,
        "train.calibration": 0.0,
    }

    def model(self) -> nn.Module:
        return Compatibility()

    def solve(self, data: TrainingData) -> Variables:
        return {"constants": {"mean": data.moments().mean, "std": data.moments().std}}

    def loss(self, outputs: Outputs, batch: Batch, seen: losses.Seen) -> tuple[losses.Scalar, losses.Terms]:
        scores, is_true = outputs.scores, batch.labels[:, None] == jnp.arange(len(seen))
        hinges = nn.relu(self.config.loss.margin + scores - scores.sum(-1, where=is_true, keepdims=True))
        return losses.batch_mean(self.combine(hinges * (seen & ~is_true)), batch.mask), {}

    def combine(self, hinges: Float[Array, "B C"]) -> Float[Array, " B"]:
        raise NotImplementedError


@register_method("devise")
class DeViSE(Ranking):
    """Frome et al.: the sum of the hinges."""

    def combine(self, hinges: Float[Array, "B C"]) -> Float[Array, " B"]:
        return hinges.sum(-1)


@register_method("ale")
class ALE(Ranking):
    """Akata et al. (2013): the mean of the r hinges that are not zero, times 1 + 1/2 + ... + 1/r."""

    def combine(self, hinges: Float[Array, "B C"]) -> Float[Array, " B"]:
        ranks, count = jnp.arange(1, hinges.shape[-1] + 1), (hinges > 0).sum(-1)
        return ((ranks <= count[:, None]) / ranks).sum(-1) * hinges.sum(-1) / jnp.maximum(count, 1)


@register_method("sje")
class SJE(Ranking):
    """Akata et al. (2015): the largest hinge."""

    def combine(self, hinges: Float[Array, "B C"]) -> Float[Array, " B"]:
        return hinges.max(-1)
