"""Romera-Paredes and Torr's ESZSL, the closed-form floor."""

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float

from transzero_jax.config.settings import Setting
from transzero_jax.methods.data import TrainingData
from transzero_jax.methods.method import Method, Variables, register_method
from transzero_jax.nn import Features, Outputs, ops, unit


class Bilinear(nn.Module):
    """A fixed linear map from centred unit vectors to attribute scores."""

    def __call__(
        self, features: Features, class_attributes: Float[Array, "C A"], deterministic: bool = True
    ) -> Outputs:
        constants = self.variables["constants"]
        attributes = ops.exact(unit(features.pooled) - constants["mean"], constants["kernel"])
        return Outputs.of({"head": attributes}, unit(class_attributes))


@register_method("eszsl")
class ESZSL(Method):
    trains, needs_regions = False, False
    settings = {"model.feature_ridge": Setting(1.0, 1e-6), "model.class_ridge": Setting(0.2, 1e-6)}
    candidates = [
        {"model.feature_ridge": feature_ridge, "model.class_ridge": class_ridge}
        for feature_ridge in (0.004, 0.016, 0.06, 0.25, 1.0, 4.0)
        for class_ridge in (0.06, 0.2, 0.6)
    ]

    def model(self) -> nn.Module:
        return Bilinear()

    def solve(self, data: TrainingData) -> Variables:
        """(X^T X / N + feature_ridge I)^-1 (X^T Y / N) Z (Z^T Z + class_ridge I)^-1 times S, on standardised X."""
        moments, seen, ridges = data.moments(), unit(data.class_attributes[data.seen]), self.config.model
        variances, axes = moments.spectrum
        cross = (moments.class_means - moments.mean).T * moments.class_shares * len(seen)
        left, values, right = np.linalg.svd(np.asarray(seen, float), full_matrices=False)
        inverse = right.T * (values / (values**2 + ridges.class_ridge)) @ left.T
        kernel = axes / (variances + ridges.feature_ridge) @ (axes.T @ cross @ inverse.T)
        return {"constants": {"mean": moments.mean, "kernel": kernel}}
