"""TransZero++ on SUN Attributes, with the authors' settings. Its accuracy here is unmeasured.

python -m transzero_jax.main --config=configs/sun.py[:best]
"""

from ml_collections import ConfigDict

from transzero_jax.config import base_config, with_variants


def get_config(variants: str = "") -> ConfigDict:
    config = base_config()
    config.name = "sun"
    config.data.source = "SUN"
    config.model.update(width=128, ffn_width=2048, self_attention=False, dropout=0.3, vat_init=1.0, alpha=0.6)
    config.loss.update(sc=0.1, ar=0.01, vat=1.0, f_scl=0.01, p_scl=1e-3)
    config.train.sampling = "balanced"
    config.generator.update(learning_rate=1e-3, feedback_learning_rate=1e-4, gamma=1.0, delta=0.1, synthesis_delta=0.01)
    config.generator.update(samples=400, classifier_learning_rate=5e-4)
    return with_variants(config, variants)
