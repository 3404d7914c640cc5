"""The order of training batches, as a function of a seed and the epoch."""

import numpy as np
from jaxtyping import Int

from transzero_jax.data.task import Indices, by_class


def epoch_batches(
    photos: Indices, labels: Indices, batch_size: int, sampling: str, rng: np.random.Generator
) -> Int[np.ndarray, "steps B"]:
    """Photos "shuffled"; "weighted", so that all classes are equally likely; or "balanced" within each batch."""
    size = min(batch_size, len(photos))
    steps = len(photos) // size
    if sampling == "shuffled":
        return rng.permutation(photos)[: steps * size].reshape(steps, size)
    if sampling == "weighted":
        weights = 1 / np.bincount(labels[photos])[labels[photos]]
        return rng.choice(photos, (steps, size), p=weights / weights.sum())
    groups = list(by_class(photos, labels).values())
    each = max(size // len(groups), 1)
    draws = (rng.permutation(len(groups))[:size] for _ in range(steps))
    return np.array([np.concatenate([rng.choice(groups[c], each) for c in classes]) for classes in draws])
