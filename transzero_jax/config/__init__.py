"""Settings: their defaults, named variants, and reading them from a file and flags."""

from transzero_jax.config.defaults import base_config
from transzero_jax.config.loading import load_config
from transzero_jax.config.variants import with_variants

__all__ = ["base_config", "load_config", "with_variants"]
