"""TransZero++ on CUB-200-2011, with the authors' settings. Scores and times are in docs/results.md.

python -m transzero_jax.main --config=configs/cub.py[:best]
"""

from ml_collections import ConfigDict

from transzero_jax.config import base_config, with_variants


def get_config(variants: str = "") -> ConfigDict:
    config = base_config()
    config.name = "cub"
    config.data.update(source="CUB", root="data", image_size=448)
    config.backbone.name = "timm/resnet101.tv_in1k"
    return with_variants(config, variants)
