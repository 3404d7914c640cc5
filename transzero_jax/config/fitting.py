"""The config of `fit`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from transzero_jax.config.defaults import base_config
from transzero_jax.config.loading import parse
from transzero_jax.config.variants import with_variants

if TYPE_CHECKING:
    from ml_collections import ConfigDict


def fit_variants(has_table: bool, has_unlabelled: bool, names: bool, overrides: Mapping[str, Any]) -> str:
    """`best` in a blend, unless the overrides ask for what a blend cannot hold."""
    plain = {"backbone.finetune": False, "generator.kind": "none"}
    blends = all(parse(key, overrides.get(key, value), value) == value for key, value in plain.items())
    blends = blends and overrides.get("blend.kind") != "none"
    changes = {
        "names" if names else "no_names": blends,
        "class_vectors": not has_table and (has_unlabelled or not blends),  # a network needs vectors to train on
        "transductive": has_unlabelled,
    }
    return ",".join(["best", *(variant for variant, wanted in changes.items() if wanted)])


def fit_config(variants: str, photos: int, classes: int, on_cpu: bool) -> "ConfigDict":
    """Those variants, at a size that suits the data and the machine."""
    config = with_variants(base_config(), variants)
    config.data.preprocessing = "stretch"  # a crop would lose a subject near the edge
    if photos > (10_000 if on_cpu else 100_000):
        config.backbone.name = "facebook/dinov2-small"
    if photos > (20_000 if on_cpu else 300_000):
        config.data.image_size = 112
    config.train.epochs = max(min(config.train.epochs, 500_000 // photos), 2)
    config.train.folds = 4 if photos <= 1_000 else 2 if photos <= 20_000 else 1
    config.train.batch_size = min(max(photos // 25, 8), config.train.batch_size)
    if config.blend.kind != "none":
        config.model.prototype_weight = 0.0  # the blend has its own
    return config
