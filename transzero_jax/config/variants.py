"""Named sets of overrides, as in `configs/cub.py:best`."""

from typing import Any

from ml_collections import ConfigDict

from transzero_jax.errors import InputError, suggest

_DINOV2 = {"backbone.name": "facebook/dinov2-base", "data.image_size": 224}

VARIANTS: dict[str, dict[str, Any]] = {
    "best": _DINOV2
    | {
        "model.width": 96,
        "model.ffn_width": 96,
        "model.encoder_layers": 0,
        "model.self_attention": False,
        "model.vat": False,
        "model.dropout": 0.0,
        "model.normalize_vectors": False,
        "model.avt_init": 0.2,
        "model.standardize": True,
        "model.cosine_scale": 10.0,
        "model.prototype_weight": 0.5,
        "loss.sc": 0.0,
        "loss.ar": 1.0,
        "loss.seen_only": True,
        "loss.squared_norms": True,
        "train.epochs": 10,
        "train.balanced": False,
        "train.calibration": 0.0,
        "train.optimizer": "adamw",
        "train.learning_rate": 3e-3,
        "train.weight_decay": 0.05,
        "train.schedule": "cosine",
    },
    "eszsl": {"model.kind": "eszsl", "train.calibration": 0.0},
}


def with_variants(config: ConfigDict, variants: str) -> ConfigDict:
    """Applies each of the comma-separated `variants` in turn."""
    for name in filter(None, (name.strip() for name in variants.split(","))):
        if name not in VARIANTS:
            raise InputError(f"There is no variant {name!r}. {suggest(name, VARIANTS)}")
        config.update_from_flattened_dict(VARIANTS[name])
    return config
