"""The recipe `best` on drawn birds, which needs no data set. Its score and time are in docs/results.md.

python -m transzero_jax.main --config=configs/demo.py
"""

from ml_collections import ConfigDict

from transzero_jax.config import base_config, with_variants


def get_config(variants: str = "") -> ConfigDict:
    config = with_variants(base_config(), "best")
    config.name = "demo"
    config.data.update(source="demo", image_size=140)
    config.backbone.name = "facebook/dinov2-small"
    config.train.update(epochs=15, batch_size=24)
    return with_variants(config, variants)
