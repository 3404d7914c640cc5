"""Random inputs of a data set's true shapes, which both sides are given.

The settings are spelt out, so that a step can be timed where only JAX, Flax and Optax are installed.
A test holds them equal to the configs'.
"""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from transzero_jax import runtime
from transzero_jax.models import TransZero, build_model
from transzero_jax.training.losses import Loss
from transzero_jax.training.step import Numbers

if TYPE_CHECKING:
    from transzero_jax.backbones import Backbone


def _adam(loss: Loss, rate: float = 1e-4) -> Numbers:
    return Numbers(0, 200, loss, {"model": (rate, 1e-4), "backbone": (1e-5, 1e-4)}, 0.9, "adam", "constant")


CUB_PHOTOS = 11_788
# classes, seen classes, attributes, and the shape of a batch's regions
SHAPES = {
    "cub": (200, 150, 312, (50, 14, 14, 2048)),
    "sun": (717, 645, 102, (50, 14, 14, 2048)),
    "awa2": (50, 40, 85, (40, 14, 14, 2048)),
    "cub:best": (200, 150, 312, (50, 16, 16, 768)),
    "cub:tf_vaegan": (200, 150, 312, (320, 1, 1, 2048)),
}
PAPER = {
    "cub": (TransZero(), _adam(Loss())),
    "sun": (
        TransZero(width=128, ffn_width=2048, self_attention=False, dropout=0.3, vat_init=1.0, alpha=0.6),
        _adam(Loss(sc=0.1, ar=0.01, vat=1.0, f_scl=0.01, p_scl=1e-3)),
    ),
    "awa2": (
        TransZero(dropout=0.5, normalize_vectors=True, alpha=0.6),
        _adam(Loss(sc=2.0, ar=5e-5, vat=0.01, f_scl=1e-5, p_scl=1e-5), 1e-5),
    ),
}


@dataclasses.dataclass(frozen=True)
class Workload:
    model: TransZero
    numbers: Numbers
    regions: Float[np.ndarray, "B H W F"]
    labels: Int[np.ndarray, " B"]
    class_attributes: Float[np.ndarray, "C A"]
    vectors: Float[np.ndarray, "A 300"]
    seen: Bool[np.ndarray, " C"]


def configured(spec: str) -> tuple[Any, Numbers]:
    from transzero_jax.config import load_config

    config = load_config(spec)
    return build_model(config.model.to_dict()), Numbers.of(config)


def workload(spec: str) -> Workload:
    (classes, seen, attributes, shape), rng = SHAPES[spec], np.random.default_rng(0)
    model, numbers = PAPER.get(spec) or configured(spec)
    return Workload(
        model=model,
        numbers=numbers,
        regions=rng.standard_normal(shape, np.float32).clip(0, 1),
        labels=rng.integers(seen, size=shape[0]),
        class_attributes=rng.random((classes, attributes), np.float32),
        vectors=rng.standard_normal((attributes, 300), np.float32),
        seen=np.arange(classes) < seen,
    )


def random_backbone(module: Any) -> "Backbone":
    """It is as fast as the pretrained one, and needs no download."""
    from transzero_jax.backbones import Backbone

    rng, shapes = np.random.default_rng(0), jax.eval_shape(module.init, jax.random.key(0), np.zeros((1, 32, 32, 3)))
    params = jax.tree.map(lambda x: 0.02 * rng.standard_normal(x.shape, np.float32), shapes["params"])
    return Backbone("random", module, runtime.replicate(params), (0.5,) * 3, (0.5,) * 3, (), "auto", "crop")
