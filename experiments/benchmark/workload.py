"""Random inputs of a data set's true shapes, which both sides are given.

The settings are spelt out, so that a step can be timed where only JAX, Flax and Optax are installed.
A test holds them equal to the configs'.
"""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from transzero_jax.backbones import Backbone, Network
from transzero_jax.backbones.hub import Repository
from transzero_jax.backbones.vit import ViT
from transzero_jax.config.defaults import complete
from transzero_jax.config.loading import load_config
from transzero_jax.config.settings import Flat, defaults
from transzero_jax.methods import Method, method_of
from transzero_jax.parallel import devices

CUB_PHOTOS = 11_788
VIT_B = ViT(width=768, depth=12, heads=12, ffn_width=3072, patch=16, trained_grid=14, epsilon=1e-12)
DINOV2_B = VIT_B.clone(patch=14, trained_grid=37, epsilon=1e-6)
# classes, seen classes, attributes, and the shape of a batch's regions
SHAPES = {
    "cub": (200, 150, 312, (50, 14, 14, 2048)),
    "sun": (717, 645, 102, (50, 14, 14, 2048)),
    "awa2": (50, 40, 85, (40, 14, 14, 2048)),
    "cub:best": (200, 150, 312, (50, 16, 16, 768)),
    "cub:tf_vaegan": (200, 150, 312, (320, 1, 1, 2048)),
}
# Where each differs from the defaults, in what a step reads.
PAPER: dict[str, Flat] = {
    "cub": {},
    "sun": {"model.width": 128, "model.ffn_width": 2048, "model.self_attention": False, "model.dropout": 0.3}
    | {"model.vat_init": 1.0, "model.alpha": 0.6}
    | {"loss.sc": 0.1, "loss.ar": 0.01, "loss.vat": 1.0, "loss.f_scl": 0.01, "loss.p_scl": 1e-3},
    "awa2": {"model.dropout": 0.5, "model.normalize_vectors": True, "model.alpha": 0.6, "train.learning_rate": 1e-5}
    | {"loss.sc": 2.0, "loss.ar": 5e-5, "loss.vat": 0.01, "loss.f_scl": 1e-5, "loss.p_scl": 1e-5},
}


@dataclasses.dataclass(frozen=True)
class Workload:
    method: Method
    regions: Float[np.ndarray, "B H W F"]
    labels: Int[np.ndarray, " B"]
    class_attributes: Float[np.ndarray, "C A"]
    vectors: Float[np.ndarray, "A 300"]
    seen: Bool[np.ndarray, " C"]


def configured(spec: str) -> Method:
    return method_of(complete(load_config(spec)))


def workload(spec: str) -> Workload:
    (classes, seen, attributes, shape), rng = SHAPES[spec], np.random.default_rng(0)
    return Workload(
        method=method_of(defaults("transzero") | PAPER[spec]) if spec in PAPER else configured(spec),
        regions=rng.standard_normal(shape, np.float32).clip(0, 1),
        labels=rng.integers(seen, size=shape[0]),
        class_attributes=rng.random((classes, attributes), np.float32),
        vectors=rng.standard_normal((attributes, 300), np.float32),
        seen=np.arange(classes) < seen,
    )


def random_backbone(module: Any, precision: str = "auto") -> Backbone:
    """It is as fast as the pretrained one, and needs no download."""
    rng, shapes = np.random.default_rng(0), jax.eval_shape(module.init, jax.random.key(0), np.zeros((1, 32, 32, 3)))
    params = jax.tree.map(lambda x: 0.02 * rng.standard_normal(x.shape, np.float32), shapes["params"])
    return Backbone(Repository("random"), Network(module, devices.replicate(params)), precision)
