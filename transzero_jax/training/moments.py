"""Statistics of the training photos, in one pass and in constant memory."""

import numpy as np
from jaxtyping import Array, Float

from transzero_jax.data.task import Indices
from transzero_jax.layers.basic import Features, unit
from transzero_jax.models.closed_form import Moments, pool
from transzero_jax.pipeline.loaders import Loader, map_batches


def per_photo(features: Features, rms: bool = False) -> tuple[Float[Array, "B F"], ...]:
    """The unit pooled vector, and the regions' mean and mean square."""
    regions = features.regions.astype("float32")
    return unit(pool(features, rms)), regions.mean((1, 2)), (regions**2).mean((1, 2))


def measure(summarise: Loader, load: Loader, photos: Indices, labels: Indices) -> Moments:
    """`summarise` is `per_photo`, compiled. Classes are in the order of their labels."""
    classes, counts = np.unique(labels[photos], return_counts=True)
    waiting: list[np.ndarray] = []
    for step, (batch, (pooled, means, squares)) in enumerate(map_batches(summarise, load, photos, "measuring")):
        if not step:
            width = pooled.shape[1]
            regions, outer, sums = np.zeros((2, width)), np.zeros((width, width)), np.zeros((len(classes), width))
        regions += [means.sum(0), squares.sum(0)]
        np.add.at(sums, np.searchsorted(classes, labels[batch]), pooled)
        waiting.append(pooled)
        if len(waiting) == 100 or batch[-1] == photos[-1]:  # one large product, not many thin ones
            rows, waiting = np.concatenate(waiting, dtype=float), []
            outer += rows.T @ rows
    mean, (region_mean, region_square) = sums.sum(0) / len(photos), regions / len(photos)
    variance = (region_square - region_mean**2).clip(0)
    return Moments(
        region_mean=region_mean,
        region_std=np.sqrt(variance + 1e-3 * variance.mean() + 1e-12),
        mean=mean,
        covariance=outer / len(photos) - np.outer(mean, mean),
        class_means=sums / counts[:, None],
        class_shares=counts / len(photos),
    )
