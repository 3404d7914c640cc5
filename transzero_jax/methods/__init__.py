"""Methods, a file each: a model, its loss, its settings, and what it solves for from the data."""

from transzero_jax.methods import best, eszsl, ranking, sae, transzero, transzero_pp, vaegan, vit_zsl  # noqa: F401
from transzero_jax.methods.data import TrainingData
from transzero_jax.methods.method import Batch, Method, method_of, register_method

__all__ = ["Batch", "Method", "TrainingData", "method_of", "register_method"]
