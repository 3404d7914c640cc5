"""The order of training batches, as a function of the seed and the epoch."""

import numpy as np
from jaxtyping import Int

from transzero_jax.data.task import Indices, by_class


def epoch_batches(
    photos: Indices, labels: Indices, batch_size: int, balanced: bool, seed: int, epoch: int
) -> Int[np.ndarray, "steps B"]:
    """Shuffled photos, or the authors' balanced draws: distinct classes, and as many photos of each."""
    rng = np.random.default_rng([seed, epoch])
    size = min(batch_size, len(photos))
    steps = len(photos) // size
    if not balanced:
        return rng.permutation(photos)[: steps * size].reshape(steps, size)
    groups = list(by_class(photos, labels).values())
    each = max(size // len(groups), 1)
    draws = (rng.permutation(len(groups))[:size] for _ in range(steps))
    return np.array([np.concatenate([rng.choice(groups[c], each) for c in classes]) for classes in draws])
