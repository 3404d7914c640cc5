"""Random inputs of a data set's true shapes, which both sides are given."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int
from ml_collections import ConfigDict

import transzero_jax as tz

# config, classes, seen classes, attributes, and the shape of a batch's regions
SHAPES = {
    "cub": ("cub", 200, 150, 312, (50, 14, 14, 2048)),
    "sun": ("sun", 717, 645, 102, (50, 14, 14, 2048)),
    "awa2": ("awa2", 50, 40, 85, (40, 14, 14, 2048)),
    "best": ("cub:best", 200, 150, 312, (50, 16, 16, 768)),
    "tf_vaegan": ("cub:tf_vaegan", 200, 150, 312, (320, 1, 1, 2048)),
}


@dataclasses.dataclass(frozen=True)
class Workload:
    config: ConfigDict
    regions: Float[np.ndarray, "B H W F"]
    labels: Int[np.ndarray, " B"]
    class_attributes: Float[np.ndarray, "C A"]
    vectors: Float[np.ndarray, "A 300"]
    seen: Bool[np.ndarray, " C"]


def workload(name: str) -> Workload:
    config, classes, seen, attributes, shape = SHAPES[name]
    rng = np.random.default_rng(0)
    return Workload(
        config=tz.load_config(config),
        regions=rng.standard_normal(shape, np.float32).clip(0, 1),
        labels=rng.integers(seen, size=shape[0]),
        class_attributes=rng.random((classes, attributes), np.float32),
        vectors=rng.standard_normal((attributes, 300), np.float32),
        seen=np.arange(classes) < seen,
    )
