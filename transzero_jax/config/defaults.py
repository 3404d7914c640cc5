"""Every setting, at the value that the authors' code has for CUB. docs/configuration.md explains each."""

from typing import Any

from ml_collections import ConfigDict

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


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
                "unlabelled": "",
                "image_size": 448,
                "preprocessing": "crop",
                "flip": False,
                "cache": True,
                "class_vectors": "",
                "attribute_vectors": TEXT_ENCODER,
            },
            "backbone": {
                "name": "timm/resnet101.tv_in1k",
                "finetune": False,
                "learning_rate": 1e-5,
                "weight_decay": 1e-4,
                "remat": False,
                "micro_batches": 1,
            },
            "model": {
                "kind": "transzero",
                "width": 300,
                "ffn_width": 512,
                "encoder_layers": 1,
                "decoder_layers": 1,
                "heads": 1,
                "encoder_heads": 1,
                "geometry": "sinusoids",
                "embed_relu": False,
                "full_w_att": False,
                "self_attention": True,
                "dropout": 0.4,
                "normalize_vectors": False,
                "avt": True,
                "vat": True,
                "avt_init": 1.0,
                "vat_init": 0.0,
                "alpha": 0.9,
                "standardize": False,
                "cosine_scale": 0.0,
                "attribute_power": 0.5,
                "prototype_weight": 0.0,
                "feature_ridge": 1.0,
                "class_ridge": 0.2,
                "class_sharpness": 0.7,
                "probabilities": False,
            },
            "loss": {
                "ace": 1.0,
                "sc": 0.2,
                "ar": 1e-4,
                "vat": 0.1,
                "f_scl": 1e-3,
                "p_scl": 0.01,
                "transductive": 0.2,
                "distance": "l2",
                "seen_only": False,
                "squared_norms": False,
                "sc_per_image": False,
                "p_scl_on_probabilities": False,
            },
            "train": {
                "protocol": "validate",
                "epochs": 200,
                "patience": 15,
                "folds": 1,
                "calibration": 1.0,
                "batch_size": 50,
                "sampling": "shuffled",
                "order_seed": 0,
                "transductive": False,
                "optimizer": "adam",
                "learning_rate": 1e-4,
                "momentum": 0.9,
                "weight_decay": 1e-4,
                "schedule": "constant",
                "averaging": False,
            },
            "generator": {
                "kind": "none",
                "feature_epochs": 0,
                "width": 4096,
                "batch_size": 64,
                "learning_rate": 1e-4,
                "feedback_learning_rate": 1e-5,
                "decoder_learning_rate": 1e-4,
                "gamma": 10.0,
                "beta": 0.01,
                "delta": 1.0,
                "synthesis_delta": 1.0,
                "joint_decoder": True,
                "samples": 300,
                "classifier_learning_rate": 1e-3,
            },
        }
    ).lock()


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
