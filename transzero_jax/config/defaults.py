"""Every setting, at the value that the authors' code has for CUB. docs/configuration.md explains each."""

import math
from typing import Any

from ml_collections import ConfigDict

from transzero_jax.errors import InputError, suggest


def base_config() -> ConfigDict:
    return ConfigDict(
        {
            "name": "run",
            "seed": 0,
            "precision": "auto",
            "data": {
                "source": "CUB",
                "root": "data",
                "table": "",
                "image_size": 448,
                "attribute_vectors": "sentence-transformers/all-MiniLM-L6-v2",
            },
            "backbone": {"name": "timm/resnet101.tv_in1k", "finetune": False, "learning_rate": 1e-5},
            "model": {
                "kind": "transzero",
                "width": 300,
                "ffn_width": 512,
                "encoder_layers": 1,
                "decoder_layers": 1,
                "heads": 1,
                "self_attention": True,
                "dropout": 0.4,
                "normalize_vectors": False,
                "vat": True,
                "avt_init": 1.0,
                "vat_init": 0.0,
                "alpha": 0.9,
                "standardize": False,
                "cosine_scale": 0.0,
                "prototype_weight": 0.0,
                "feature_ridge": 2.0,
                "class_ridge": 1.0,
            },
            "loss": {
                "sc": 0.2,
                "ar": 1e-4,
                "vat": 0.1,
                "f_scl": 1e-3,
                "p_scl": 0.01,
                "seen_only": False,
                "squared_norms": False,
            },
            "train": {
                "protocol": "validate",
                "epochs": 200,
                "patience": 15,
                "folds": 1,
                "calibration": 1.0,
                "batch_size": 50,
                "balanced": False,
                "optimizer": "adam",
                "learning_rate": 1e-4,
                "weight_decay": 1e-4,
                "schedule": "constant",
            },
        }
    ).lock()


_CHOICES = {
    "precision": ("auto", "float32", "bfloat16"),
    "data.source": ("CUB", "SUN", "AWA2", "demo", "folder"),
    "model.kind": ("transzero", "eszsl"),
    "train.protocol": ("validate", "fixed", "paper"),
    "train.optimizer": ("adam", "adamw"),
    "train.schedule": ("constant", "cosine"),
}
# Other whole numbers are at least 1, and other real numbers at least 0.
_RANGES = {
    "seed": (0, 2**31 - 1),
    "model.encoder_layers": (0, math.inf),
    "model.dropout": (0, 0.99),
    "model.alpha": (0, 1),
    "model.prototype_weight": (0, 1),
    "model.feature_ridge": (1e-6, math.inf),
    "model.class_ridge": (1e-6, math.inf),
    "train.calibration": (-math.inf, math.inf),
}


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def check(config: ConfigDict) -> None:
    """Refuses settings that are unknown, out of range or at odds with each other."""
    defaults = flatten(base_config().to_dict())
    for key, value in flatten(config.to_dict()).items():
        if key not in defaults:
            raise InputError(f"The config has no key {key!r}. {suggest(key, defaults)}")
        if key in _CHOICES and value not in _CHOICES[key]:
            raise InputError(f"{key} cannot be {value!r}. {suggest(value, _CHOICES[key])}")
        if type(defaults[key]) in (int, float):
            low, high = _RANGES.get(key, (int(isinstance(defaults[key], int)), math.inf))
            if not (math.isfinite(value) and low <= value <= high):
                raise InputError(f"{key} cannot be {value}. Give a finite number from {low} to {high}.")
    model = config.model
    if model.width % model.heads:
        raise InputError(f"model.heads={model.heads} does not divide model.width={model.width}. Change either.")
    if config.backbone.finetune and (model.kind == "eszsl" or model.prototype_weight):
        raise InputError(
            "backbone.finetune cannot be used with a closed-form model, which is solved on frozen features. "
            "Set model.prototype_weight=0 and model.kind=transzero."
        )
