"""Models of the pooled vector that are solved, not trained: ESZSL, and class prototypes."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from transzero_jax.layers.basic import Features, unit
from transzero_jax.models.outputs import Outputs


class Moments(NamedTuple):
    """Statistics of the training photos. Pooled vectors are L2-normalised first; S counts seen classes."""

    region_mean: Float[np.ndarray, " F"]
    region_std: Float[np.ndarray, " F"]
    mean: Float[np.ndarray, " F"]
    covariance: Float[np.ndarray, "F F"]
    class_means: Float[np.ndarray, "S F"]
    class_shares: Float[np.ndarray, " S"]

    @property
    def std(self) -> Float[np.ndarray, " F"]:
        variance = self.covariance.diagonal()
        return np.sqrt(variance + 1e-3 * variance.mean() + 1e-12)

    def spectrum(self) -> tuple[Float[np.ndarray, " F"], Float[np.ndarray, "F F"]]:
        """The variances of standardised vectors along their principal axes, and the map onto those."""
        variances, axes = np.linalg.eigh(self.covariance / np.outer(self.std, self.std))
        return variances.clip(0), axes / self.std[:, None]


def constant(module: nn.Module, name: str, shape: tuple[int, ...], value: float = 0.0) -> Array:
    """A variable that is computed from the training photos, and that no gradient changes."""
    return module.variable("constants", name, jnp.full, shape, value, jnp.float32).value


def pool(features: Features, rms: bool) -> Float[Array, "B F"]:
    """The backbone's own vector, or each channel's root mean square, in which a small bright object is not lost."""
    regions, pooled = (x.astype(jnp.float32) for x in features)
    return jnp.sqrt((regions**2).mean((1, 2))) if rms else pooled


def centred(attributes: Float[Array, "C A"], centre: Float[Array, " A"], power: float) -> Float[Array, "C A"]:
    """How each class differs from the typical seen one, as a unit vector."""
    return unit(compressed(attributes, power) - centre)


def compressed(attributes: Float[Array, "C A"], power: float) -> Float[Array, "C A"]:
    """A signed `power` below 1, which gives rare attributes their say, in rows of unit length."""
    return unit(jnp.sign(attributes) * jnp.abs(attributes) ** power)


class Prototypes(nn.Module):
    """The cosine between a photo's whitened vector and the mean one that a class's attributes predict.

    The prediction is a kernel ridge regression from the seen classes. The sharper the kernel, the more
    it leans on the classes that are most alike.
    """

    sharpness: float

    @nn.compact
    def __call__(self, pooled: Float[Array, "B F"], classes: Float[Array, "C A"]) -> Float[Array, "B C"]:
        width = pooled.shape[-1]
        x = (unit(pooled) - constant(self, "mean", (width,))) @ constant(self, "whiten", (width, width))
        kernel = jnp.exp(self.sharpness * (classes @ constant(self, "seen", (1, classes.shape[-1])).T - 1))
        return unit(x) @ unit(kernel @ constant(self, "dual", (1, width))).T

    @nn.nowrap
    def solve(
        self, moments: Moments, seen: Float[np.ndarray, "S A"], ridges: tuple[float, float]
    ) -> dict[str, np.ndarray]:
        variances, axes = moments.spectrum()
        whiten = axes / np.sqrt(variances + ridges[0])
        # Whitened about the mean of the classes, not of the photos, since that is where `seen` is centred.
        mean, kernel = moments.class_means.mean(0), np.exp(self.sharpness * (seen.astype(float) @ seen.T - 1))
        dual = np.linalg.solve(kernel + ridges[1] * np.eye(len(seen)), (moments.class_means - mean) @ whiten)
        return {"mean": mean, "whiten": whiten, "seen": seen, "dual": dual}


class ESZSL(nn.Module):
    """Romera-Paredes and Torr's bilinear model, on standardised vectors and unit class attributes."""

    feature_ridge: float
    class_ridge: float
    needs_moments = True

    @nn.compact
    def __call__(self, features: Features, class_attributes: Float[Array, "C A"]) -> Outputs:
        pooled, classes = features.pooled.astype(jnp.float32), unit(class_attributes)
        width = pooled.shape[-1]
        kernel = constant(self, "kernel", (width, classes.shape[-1]))
        attributes = (unit(pooled) - constant(self, "mean", (width,))) @ kernel
        return Outputs(attributes @ classes.T, attributes, classes, {}, {}, {"backbone": pooled})

    @nn.nowrap
    def solve(self, moments: Moments, seen: Float[np.ndarray, "S A"]) -> dict[str, np.ndarray]:
        """(X^T X / N + feature_ridge I)^-1 (X^T Y / N) Z (Z^T Z + class_ridge I)^-1, times S."""
        variances, axes = moments.spectrum()
        cross = (moments.class_means - moments.mean).T * moments.class_shares * len(seen)
        left, values, right = np.linalg.svd(np.asarray(unit(jnp.asarray(seen)), float), full_matrices=False)
        inverse = right.T * (values / (values**2 + self.class_ridge)) @ left.T
        return {"mean": moments.mean, "kernel": axes / (variances + self.feature_ridge) @ (axes.T @ cross @ inverse.T)}
