"""Named sets of overrides, as in `configs/cub.py:best,transductive`: at most one recipe, and any changes to it."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from transzero_jax.config.defaults import TEXT_ENCODER, flatten
from transzero_jax.errors import InputError, suggest

Settings = dict[str, Any]
_NEEDS: dict[str, Callable[[ConfigDict], bool]] = {
    "anything": lambda c: True,
    "a trained model": lambda c: c.model.kind != "eszsl" and c.generator.kind == "none",
    "TransZero++": lambda c: c.model.kind == "transzero" and (c.generator.kind == "none" or c.generator.feature_epochs),
    "an encoder": lambda c: _NEEDS["TransZero++"](c) and c.model.encoder_layers,
    "a sub-net besides AVT": lambda c: _NEEDS["TransZero++"](c) and c.model.vat,
    "both sub-nets": lambda c: _NEEDS["TransZero++"](c) and c.model.avt and c.model.vat,
    "a collaborative loss": lambda c: _NEEDS["both sub-nets"](c) and (c.loss.f_scl or c.loss.p_scl),
    "a frozen backbone under TransZero++": lambda c: c.model.kind == "transzero" and not c.backbone.finetune,
    "f_vaegan or tf_vaegan": lambda c: c.generator.kind != "none",
}


@dataclasses.dataclass(frozen=True)
class Variant:
    """`by` adds settings for one data source, or for one recipe."""

    settings: Settings
    needs: str = "anything"
    by: dict[str, Settings] = dataclasses.field(default_factory=dict)


_VIT_ZSL: Settings = {
    "data.image_size": 224,
    "data.preprocessing": "stretch",
    "data.flip": True,
    "backbone.name": "google/vit-large-patch16-224-in21k",
    "backbone.finetune": True,
    "model.kind": "vit_zsl",
    "loss.sc": 0.0,
    "train.epochs": 80,
    "train.batch_size": 32,
    "train.sampling": "weighted",
    "train.learning_rate": 1e-3,
    "train.weight_decay": 1e-5,
    "train.schedule": "halving",
}
_SGD: Settings = {"train.optimizer": "sgd", "train.learning_rate": 1e-4}

RECIPES = {
    "best": Variant(
        {
            "backbone.name": "facebook/dinov2-base",
            "data.image_size": 224,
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
            "model.prototype_weight": 0.6,
            "loss.sc": 0.0,
            "loss.ar": 0.1,
            "loss.seen_only": True,
            "loss.squared_norms": True,
            "train.epochs": 10,
            "train.sampling": "shuffled",
            "train.calibration": 0.0,
            "train.optimizer": "adamw",
            "train.learning_rate": 3e-3,
            "train.weight_decay": 0.05,
            "train.schedule": "cosine",
            "train.averaging": True,
        }
    ),
    "eszsl": Variant({"model.kind": "eszsl", "train.calibration": 0.0}),
    "transzero": Variant(
        {"model.vat": False, "loss.sc": 0.3, "loss.ar": 5e-3},
        by={
            "SUN": _SGD | {"loss.sc": 0.25, "loss.ar": 1e-3, "train.epochs": 400},
            "AWA2": _SGD | {"loss.sc": 2.0, "loss.ar": 5e-4, "train.momentum": 0.0},
        },
    ),
    "equations": Variant(
        {
            "model.geometry": "learnt",
            "model.embed_relu": True,
            "model.full_w_att": True,
            "loss.squared_norms": True,
            "loss.sc_per_image": True,
            "loss.p_scl_on_probabilities": True,
            "train.momentum": 0.5,
        },
        by={"CUB": {"loss.sc": 0.1}, "SUN": {"loss.f_scl": 1e-3}},
    ),
    "vit_zsl": Variant(_VIT_ZSL | {"loss.ace": 0.0, "loss.ar": 1.0, "train.calibration": 0.0}),
    # The notebook takes gamma from the seen classes. Half of it on each side is the same.
    "vit_zsl_notebook": Variant(
        _VIT_ZSL | {"model.probabilities": True, "loss.ar": 0.0, "loss.seen_only": True, "train.calibration": 0.45},
        by={"SUN": {"train.calibration": 0.2}},
    ),
}

CHANGES = {
    "no_avt": Variant({"model.avt": False, "loss.vat": 1.0}, "a sub-net besides AVT"),
    "no_vat": Variant({"model.vat": False}, "TransZero++"),
    "no_encoder": Variant({"model.encoder_layers": 0}, "TransZero++"),
    "no_geometry": Variant({"model.geometry": "none"}, "an encoder"),
    "no_decoder": Variant({"model.decoder_layers": 0}, "TransZero++"),
    "avt_alone": Variant({"model.alpha": 1.0}, "both sub-nets"),
    "vat_alone": Variant({"model.alpha": 0.0}, "both sub-nets"),
    **{f"no_{term}": Variant({f"loss.{term}": 0.0}, "TransZero++") for term in ("ace", "sc", "ar")},
    **{f"no_{term}": Variant({f"loss.{term}": 0.0}, "both sub-nets") for term in ("f_scl", "p_scl")},
    "no_scl": Variant({"loss.f_scl": 0.0, "loss.p_scl": 0.0}, "both sub-nets"),
    **{name: Variant({"loss.distance": name}, "a collaborative loss") for name in ("l1", "kl", "reverse_kl", "jsd")},
    "transductive": Variant({"train.transductive": True}, "a trained model", {"best": {"loss.seen_only": False}}),
    "class_vectors": Variant({"data.class_vectors": TEXT_ENCODER}),
    **{
        kind: Variant(
            {"generator.kind": kind, "train.epochs": 300, "train.calibration": 0.0},
            "a frozen backbone under TransZero++",
            {"SUN": {"train.epochs": 400}, "AWA2": {"train.epochs": 120}},
        )
        for kind in ("f_vaegan", "tf_vaegan")
    },
    "decoder_features": Variant(
        {"generator.feature_epochs": 200}, "f_vaegan or tf_vaegan", {"best": {"generator.feature_epochs": 10}}
    ),
}
VARIANTS = RECIPES | CHANGES


def with_variants(config: ConfigDict, variants: str) -> ConfigDict:
    """Applies the comma-separated `variants`, whose order does not matter."""
    names = list(dict.fromkeys(filter(None, (name.strip().lower() for name in variants.split(",")))))
    for name in (name for name in names if name not in VARIANTS):
        raise InputError(f"There is no variant {name!r}. {suggest(name, VARIANTS)}")
    recipes, changes = ([name for name in names if name in kind] for kind in (RECIPES, CHANGES))
    if len(recipes) > 1:
        raise InputError(f"The variants {recipes[0]} and {recipes[1]} are two whole recipes. Choose one.")

    def settings(name: str) -> Settings:
        extras = (VARIANTS[name].by.get(key, {}) for key in (config.data.source, *recipes))
        return VARIANTS[name].settings | {key: value for extra in extras for key, value in extra.items()}

    for name in recipes:
        config.update_from_flattened_dict(settings(name))
    before, set_by = flatten(config.to_dict()), dict[str, str]()
    for name in changes:
        for key, value in settings(name).items():
            if settings(other := set_by.setdefault(key, name))[key] != value:
                raise InputError(f"The variants {other} and {name} disagree about {key}. Choose one.")
        if settings(name).items() <= before.items():
            raise InputError(f"The variant {name} changes nothing in {','.join(recipes) or config.name}. Leave it out.")
        config.update_from_flattened_dict(settings(name))
    for name in changes:
        if not _NEEDS[needs := CHANGES[name].needs](config):
            others = ",".join(other for other in names if other != name) or config.name
            raise InputError(f"The variant {name} needs {needs}, which {others} does not give. Leave it out.")
    return config
