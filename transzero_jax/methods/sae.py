"""Kodirov et al.'s semantic autoencoder, in closed form: W encodes features as attributes, and W^T decodes them."""

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float

from transzero_jax.config.settings import Setting, choice
from transzero_jax.methods.data import TrainingData
from transzero_jax.methods.method import Method, Variables, register_method
from transzero_jax.nn import Features, Outputs, ops, unit


class Autoencoder(nn.Module):
    """Scores are cosines, in the `space` of the "features" or of the "attributes"."""

    space: str

    def __call__(
        self, features: Features, class_attributes: Float[Array, "C A"], deterministic: bool = True
    ) -> Outputs:
        constants, classes = self.variables["constants"], unit(class_attributes)
        x = (unit(features.pooled) - constants["mean"]) / constants["std"]
        encoded, decoded = ops.exact(x, constants["kernel"]), ops.exact(classes, constants["kernel"].T)
        photos, prototypes = (x, decoded) if self.space == "features" else (encoded, classes)
        return Outputs.of({"head": encoded}, classes)._replace(scores=ops.exact(unit(photos), unit(prototypes).T))


@register_method("sae")
class SAE(Method):
    trains, needs_regions = False, False
    settings = {
        "model.encoding_weight": Setting(1e-4, 1e-9),
        "model.space": choice("features", "attributes"),
        "train.calibration": 0.0,
    }
    candidates = [
        {"model.encoding_weight": 10.0**power, "model.space": space}
        for power in range(-6, 1)
        for space in ("features", "attributes")
    ]

    def model(self) -> nn.Module:
        return Autoencoder(self.config.model.space)

    def solve(self, data: TrainingData) -> Variables:
        """The K = W^T of least |X - Z K^T|^2 + w |X K - Z|^2, on standardised X.

        That is Sylvester's equation w X^T X K + K Z^T Z = (1 + w) X^T Z, which is diagonal on their principal axes.
        """
        moments, weight = data.moments(), self.config.model.encoding_weight
        seen, shares = np.asarray(unit(data.class_attributes[data.seen]), float), moments.class_shares[:, None]
        (variances, axes), (strengths, directions) = moments.spectrum, np.linalg.eigh(seen.T @ (shares * seen))
        cross = ((moments.class_means - moments.mean) @ axes).T @ (shares * seen) @ directions
        diagonal = (1 + weight) * cross / (weight * variances[:, None] + strengths).clip(1e-10)
        kernel = moments.std[:, None] * axes @ diagonal @ directions.T
        return {"constants": {"mean": moments.mean, "std": moments.std, "kernel": kernel}}
