"""Training on a folder of photos and a table, with no config to write."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from transzero_jax import runtime
from transzero_jax.config import base_config, with_variants
from transzero_jax.config.loading import override
from transzero_jax.data.sources.folder import read_groups
from transzero_jax.errors import InputError
from transzero_jax.evaluation.results import Results
from transzero_jax.training.protocol import train_and_evaluate


def fit(
    photos: str | os.PathLike[str],
    attributes: str | os.PathLike[str] | None = None,
    workdir: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    classes: str | os.PathLike[str] | None = None,
    unlabelled: str | os.PathLike[str] | None = None,
) -> Results:
    """Trains on `photos`, a folder for each class or "tfds:NAME", and the table `attributes`.

    Without a table, classes are described by their names, and the file `classes` may name more of them.
    `unlabelled` is a folder of photos of the classes that have none, for transductive training.
    Returns a validation estimate. `overrides` sets config keys, as in {"backbone.name": ...}.
    """
    if attributes and classes:
        raise InputError(f"{attributes} lists the classes already. Leave out --classes, and add rows to the table.")
    groups = read_groups(str(photos))
    variants = "best" + ",class_vectors" * (not attributes) + ",transductive" * bool(unlabelled)
    config = fit_config(variants, sum(map(len, groups.values())), len(groups), runtime.on_cpu())
    config.name = Path(os.path.abspath(str(photos).removeprefix("tfds:"))).name
    config.data.update(
        source="folder", root=str(photos), table=str(attributes or classes or ""), unlabelled=str(unlabelled or "")
    )
    return train_and_evaluate(override(config, overrides or {}), workdir)


def fit_config(variants: str, photos: int, classes: int, on_cpu: bool) -> ConfigDict:
    """The recipe `best`, at a size that suits the data and the machine."""
    config = with_variants(base_config(), variants)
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
