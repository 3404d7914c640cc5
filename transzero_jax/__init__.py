"""Recognise image classes that you have no photos of, from descriptions of their attributes."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transzero_jax.classifier import Classifier
    from transzero_jax.config import load_config
    from transzero_jax.errors import InputError
    from transzero_jax.fitting import fit
    from transzero_jax.scoring import evaluate
    from transzero_jax.storage import export, from_authors, load
    from transzero_jax.sweeps import sweep
    from transzero_jax.training.protocol import train_and_evaluate

__version__ = "0.2.0"
__all__ = [
    "Classifier",
    "InputError",
    "evaluate",
    "export",
    "fit",
    "from_authors",
    "load",
    "load_config",
    "sweep",
    "train_and_evaluate",
]

# Names are imported at first use, so that importing the package costs nothing.
_MODULES = {
    "Classifier": "classifier",
    "InputError": "errors",
    "evaluate": "scoring",
    "export": "storage",
    "fit": "fitting",
    "from_authors": "storage",
    "load": "storage",
    "load_config": "config",
    "sweep": "sweeps",
    "train_and_evaluate": "training.protocol",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
