"""Class prototypes in closed form: the mean whitened vector that a class's attributes predict.

The prediction is a kernel ridge regression from the seen classes. The sharper the kernel, the more it
leans on the classes that are most alike.
"""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from transzero_jax.methods.data import Moments
from transzero_jax.nn.ops import exact, unit


def solve(
    moments: Moments, seen: Float[np.ndarray, "S A"], sharpness: float, feature_ridge: float, class_ridge: float
) -> dict[str, np.ndarray]:
    """The constants that `score` reads, from the seen classes' unit attribute vectors."""
    variances, axes = moments.spectrum
    whiten = axes / np.sqrt(variances + feature_ridge)
    # Whitened about the mean of the classes, not of the photos, since that is where `seen` is centred.
    mean, kernel = moments.class_means.mean(0), np.exp(sharpness * (seen.astype(float) @ seen.T - 1))
    dual = np.linalg.solve(kernel + class_ridge * np.eye(len(seen)), (moments.class_means - mean) @ whiten)
    return {"mean": mean, "whiten": whiten, "seen": seen, "dual": dual}


def score(
    solved: Mapping[str, Array], pooled: Float[Array, "B F"], classes: Float[Array, "C A"], sharpness: float
) -> Float[Array, "B C"]:
    """The cosine between each photo and each class's prototype."""
    x = exact(unit(pooled) - solved["mean"], solved["whiten"])
    kernel = jnp.exp(sharpness * (exact(classes, solved["seen"].T) - 1))
    return exact(unit(x), unit(exact(kernel, solved["dual"])).T)
