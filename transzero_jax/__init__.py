"""Recognise image classes that you have no photos of, from descriptions of their attributes."""

import importlib
from typing import TYPE_CHECKING, Any

from transzero_jax.version import VERSION

if TYPE_CHECKING:
    from transzero_jax import losses, nn
    from transzero_jax.api import evaluate, fit, train_and_evaluate
    from transzero_jax.backbones import Network, register_backbone
    from transzero_jax.config import base_config, load_config
    from transzero_jax.config.settings import Setting
    from transzero_jax.data.arrays import task_from_arrays
    from transzero_jax.data.sources import register_source
    from transzero_jax.data.tables import read_table
    from transzero_jax.errors import InputError, Preempted
    from transzero_jax.inference.authors import from_authors
    from transzero_jax.inference.classifier import Classifier
    from transzero_jax.inference.storage import export, load
    from transzero_jax.methods import Method, register_method
    from transzero_jax.parallel.threads import show_progress
    from transzero_jax.process import tune_process
    from transzero_jax.sweeps import sweep
    from transzero_jax.training.callbacks import Callback, SaveOnSigterm
    from transzero_jax.training.step import TrainState, train_step

__version__ = VERSION

# Names are imported at first use, so that importing the package costs nothing.
_NAMES = {
    "api": ("evaluate", "fit", "train_and_evaluate"),
    "backbones": ("Network", "register_backbone"),
    "config": ("base_config", "load_config"),
    "config.settings": ("Setting",),
    "data.arrays": ("task_from_arrays",),
    "data.sources": ("register_source",),
    "data.tables": ("read_table",),
    "errors": ("InputError", "Preempted"),
    "inference.authors": ("from_authors",),
    "inference.classifier": ("Classifier",),
    "inference.storage": ("export", "load"),
    "methods": ("Method", "register_method"),
    "parallel.threads": ("show_progress",),
    "process": ("tune_process",),
    "sweeps": ("sweep",),
    "training.callbacks": ("Callback", "SaveOnSigterm"),
    "training.step": ("TrainState", "train_step"),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(["losses", "nn", *_MODULES])


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_MODULES.get(name, name)}")
    return getattr(module, name) if name in _MODULES else module


def __dir__() -> list[str]:
    return __all__
