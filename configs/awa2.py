"""TransZero++ on Animals with Attributes 2, with the authors' settings. Its accuracy here is unmeasured.

python -m transzero_jax.main --config=configs/awa2.py[:best]
"""

from ml_collections import ConfigDict

from transzero_jax.config import base_config, with_variants


def get_config(variants: str = "") -> ConfigDict:
    config = base_config()
    config.name = "awa2"
    config.data.source = "AWA2"
    config.model.update(dropout=0.5, normalize_vectors=True, alpha=0.6)
    config.loss.update(sc=2.0, ar=5e-5, vat=0.01, f_scl=1e-5, p_scl=1e-5)
    config.train.update(sampling="balanced", learning_rate=1e-5)
    config.generator.update(learning_rate=1e-5, feedback_learning_rate=1e-4, beta=0.1, delta=0.01, synthesis_delta=0.01)
    config.generator.update(samples=1800, joint_decoder=False)
    return with_variants(config, variants)
