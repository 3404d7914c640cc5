"""Drawn birds, which need no data set. With no variant it is `best`; its score and time are in docs/results.md.

python -m transzero_jax.main --config=configs/demo.py[:transzero_pp]
"""

from ml_collections import ConfigDict

from transzero_jax.config import base_config, with_variants
from transzero_jax.config.loading import override


def get_config(variants: str = "") -> ConfigDict:
    config = with_variants(base_config(), variants or "best")
    small = {"name": "demo", "data.source": "demo", "data.image_size": 140, "backbone.name": "facebook/dinov2-small"}
    short = {"train.epochs": 15, "train.batch_size": 24}
    return override(config, small | short, optional=short)
