"""Random inputs of a data set's true shapes, which both sides are given."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int
from ml_collections import ConfigDict

import transzero_jax as tz

# classes, seen classes, attributes, photos in a batch
SHAPES = {"cub": (200, 150, 312, 50), "sun": (717, 645, 102, 50), "awa2": (50, 40, 85, 40)}


@dataclasses.dataclass(frozen=True)
class Workload:
    config: ConfigDict
    regions: Float[np.ndarray, "B 14 14 2048"]
    labels: Int[np.ndarray, " B"]
    class_attributes: Float[np.ndarray, "C A"]
    vectors: Float[np.ndarray, "A 300"]
    seen: Bool[np.ndarray, " C"]


def workload(name: str) -> Workload:
    classes, seen, attributes, batch = SHAPES[name]
    rng = np.random.default_rng(0)
    return Workload(
        config=tz.load_config(name),
        regions=rng.standard_normal((batch, 14, 14, 2048), np.float32).clip(0),
        labels=rng.integers(seen, size=batch),
        class_attributes=rng.random((classes, attributes), np.float32),
        vectors=rng.standard_normal((attributes, 300), np.float32),
        seen=np.arange(classes) < seen,
    )
