"""The config of `fit`."""

from typing import TYPE_CHECKING

import numpy as np

from transzero_jax.config.defaults import base_config
from transzero_jax.config.variants import with_variants

if TYPE_CHECKING:
    from ml_collections import ConfigDict


def fit_config(variants: str, photos: int, classes: int, on_cpu: bool) -> "ConfigDict":
    """The recipe `best`, at a size that suits the data and the machine."""
    config = with_variants(base_config(), variants)
    config.data.preprocessing = "stretch"  # a crop would lose a subject near the edge
    # The larger backbone tells species apart so sharply that a few of them say less about new ones.
    if classes < 80 or photos > (2_000 if on_cpu else 100_000):
        config.backbone.name = "facebook/dinov2-small"
    if photos > (20_000 if on_cpu else 300_000):
        config.data.image_size = 112
    config.train.epochs = max(min(config.train.epochs, 500_000 // photos), 2)
    config.train.folds = 4 if photos <= 1_000 else 2 if photos <= 5_000 else 1
    config.train.batch_size = min(max(photos // 25, 8), config.train.batch_size)
    if photos <= 1_000:
        config.train.update(epochs=16, learning_rate=2e-3)
        config.model.update(feature_ridge=8.0, class_sharpness=0.2, attribute_power=0.65)
    # Attention needs many classes to learn what an attribute looks like; the prototypes need few.
    config.model.prototype_weight = round(
        float(np.interp(classes, (40, 120), (0.85, config.model.prototype_weight))), 2
    )
    return config
