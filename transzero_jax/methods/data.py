"""What a method may solve from: the training photos of one split, and their statistics."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from transzero_jax.data.task import Indices
from transzero_jax.nn import Features, unit
from transzero_jax.parallel import devices
from transzero_jax.pipeline import loaders


@dataclasses.dataclass(frozen=True)
class Moments:
    """Statistics of the training photos. Pooled vectors are L2-normalised first; S counts seen classes."""

    region_mean: Float[np.ndarray, " F"]
    region_std: Float[np.ndarray, " F"]
    mean: Float[np.ndarray, " F"]
    covariance: Float[np.ndarray, "F F"]
    class_means: Float[np.ndarray, "S F"]
    class_shares: Float[np.ndarray, " S"]

    @property
    def std(self) -> Float[np.ndarray, " F"]:
        return _floored_std(self.covariance.diagonal())

    def within(self, share: float) -> "Moments":
        """Without that `share` of the covariance between classes, so that whitening spares what tells them apart."""
        apart = self.class_means - self.mean
        return dataclasses.replace(self, covariance=self.covariance - share * apart.T * self.class_shares @ apart)

    @functools.cached_property
    def spectrum(self) -> tuple[Float[np.ndarray, " F"], Float[np.ndarray, "F F"]]:
        """The variances of standardised vectors along their principal axes, and the map onto those."""
        variances, axes = np.linalg.eigh(self.covariance / np.outer(self.std, self.std))
        return variances.clip(0), axes / self.std[:, None]


def pool(features: Features, rms: bool) -> Float[Array, "B F"]:
    """The backbone's own vector, or each channel's root mean square, in which a small bright object is not lost."""
    if rms:
        return jnp.sqrt((features.regions.astype(jnp.float32) ** 2).mean((1, 2)))
    return features.pooled.astype(jnp.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingData:
    """The argument of `Method.solve`. No test photo can be reached from it.

    Attributes:
        class_attributes, seen: the classes that compete, and which of them have training photos.
        attribute_vectors: of the attributes' names, if the method needs them.
        labels: each training photo's class.
        averaged: whether the backbone's pooled vector is only the mean of its regions.
    """

    class_attributes: Float[np.ndarray, "C A"]
    seen: Bool[np.ndarray, " C"]
    attribute_vectors: Float[np.ndarray, "A V"] | None
    labels: Indices
    loader: loaders.Loader
    averaged: bool = False
    _moments: dict[bool, Moments] = dataclasses.field(default_factory=dict)

    def map(self, function: Callable[[Features], Any]) -> Iterator[tuple[Indices, Any]]:
        """Each batch's labels, and `function` of its features, which is compiled, as NumPy arrays."""
        rows = np.arange(len(self.labels))
        for batch, result in loaders.map_batches(devices.jit(function), self.loader, rows, "measuring"):
            yield self.labels[batch], result

    def moments(self, rms: bool = False) -> Moments:
        """Measured in one pass and in constant memory, with vectors pooled as by `pool`."""
        if rms not in self._moments:
            self._moments[rms] = self._measure(rms)
        return self._moments[rms]

    def _measure(self, rms: bool) -> Moments:
        def summarise(features: Features) -> tuple[Float[Array, "B F"], ...]:
            pooled = unit(pool(features, rms))
            regions = pooled[:, None, None] if features.regions is None else features.regions.astype(jnp.float32)
            return pooled, regions.mean((1, 2)), (regions**2).mean((1, 2))

        (classes, counts), total = np.unique(self.labels, return_counts=True), len(self.labels)
        regions, outer, sums, waiting, done = np.zeros(()), np.zeros(()), np.zeros(()), [], 0
        for labels, (pooled, means, squares) in self.map(summarise):
            sums = sums if done else np.zeros((len(classes), pooled.shape[1]))
            np.add.at(sums, np.searchsorted(classes, labels), pooled)
            regions, done = regions + np.array([means.sum(0), squares.sum(0)]), done + len(labels)
            waiting.append(pooled)
            if len(waiting) == 100 or done == total:  # one large product, not many thin ones
                rows, waiting = np.concatenate(waiting, dtype=float), []
                outer = outer + rows.T @ rows
        mean, (region_mean, region_square) = sums.sum(0) / total, regions / total
        region_std = _floored_std((region_square - region_mean**2).clip(0))
        covariance = outer / total - np.outer(mean, mean)
        return Moments(region_mean, region_std, mean, covariance, sums / counts[:, None], counts / total)


def _floored_std(variance: Float[np.ndarray, " F"]) -> Float[np.ndarray, " F"]:
    return np.sqrt(variance + 1e-3 * variance.mean() + 1e-12)
