"""TransZero++ on ImageNet: 1,000 seen classes, and the 1,549 within two hops. Its accuracy here is unmeasured.

python -m transzero_jax.main --config=configs/imagenet.py --config.data.root=FOLDER

The paper gives no settings for it, so these are CUB's with a larger batch and fewer epochs. Features are
extracted afresh for each batch, because a cache of the training photos would take a terabyte.
"""

from ml_collections import ConfigDict

from transzero_jax.config import base_config, with_variants


def get_config(variants: str = "") -> ConfigDict:
    config = base_config()
    config.name = "imagenet"
    config.data.update(source="ImageNet", root="data/ImageNet", cache=False)
    config.data.class_vectors = config.data.attribute_vectors
    config.train.update(epochs=20, patience=3, batch_size=256)
    return with_variants(config, variants)
