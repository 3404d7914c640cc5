"""Named sets of overrides, as in `configs/cub.py:best,transductive`: at most one recipe, and any changes to it."""

import collections
import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

from transzero_jax.config.defaults import complete, switch
from transzero_jax.config.settings import TEXT_ENCODER, Flat, method_name, nest, used
from transzero_jax.errors import InputError, suggest

if TYPE_CHECKING:
    from ml_collections import ConfigDict

# What a change may need, beyond a method that reads its keys.
_NEEDS: dict[str, Callable[[Flat], bool]] = {
    "an encoder": lambda c: c["model.encoder_layers"],
    "a sub-net besides AVT": lambda c: c["model.vat"],
    "both sub-nets": lambda c: c["model.avt"] and c["model.vat"],
    "a collaborative loss": lambda c: _NEEDS["both sub-nets"](c) and (c["loss.f_scl"] or c["loss.p_scl"]),
    "a frozen backbone": lambda c: not c["backbone.finetune"],
}


@dataclasses.dataclass(frozen=True)
class Variant:
    """`by` adds settings for one data source, or for one recipe."""

    settings: Flat
    needs: str = ""
    by: dict[str, Flat] = dataclasses.field(default_factory=dict)


_VIT_ZSL: Flat = {
    "data.image_size": 224,
    "data.preprocessing": "stretch",
    "data.statistics": "imagenet",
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
_SGD: Flat = {"train.optimizer": "sgd", "train.learning_rate": 1e-4}

RECIPES = {
    "transzero_pp": Variant({}),
    "best": Variant(
        {
            "model.kind": "best",
            "backbone.name": "facebook/dinov2-base",
            "data.image_size": 224,
            "model.normalize_vectors": False,
            "train.sampling": "shuffled",
        }
    ),
    "eszsl": Variant({"model.kind": "eszsl", "train.calibration": 0.0}),
    **{kind: Variant({"model.kind": kind}) for kind in ("ale", "sje", "devise", "sae")},
    "transzero": Variant(
        {"model.kind": "transzero_avt"},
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
    "no_vat": Variant({"model.vat": False}),
    "no_encoder": Variant({"model.encoder_layers": 0}),
    "no_geometry": Variant({"model.geometry": "none"}, "an encoder"),
    "no_decoder": Variant({"model.decoder_layers": 0}),
    "avt_alone": Variant({"model.alpha": 1.0}, "both sub-nets"),
    "vat_alone": Variant({"model.alpha": 0.0}, "both sub-nets"),
    **{f"no_{term}": Variant({f"loss.{term}": 0.0}) for term in ("ace", "sc", "ar")},
    **{f"no_{term}": Variant({f"loss.{term}": 0.0}, "both sub-nets") for term in ("f_scl", "p_scl")},
    "no_scl": Variant({"loss.f_scl": 0.0, "loss.p_scl": 0.0}, "both sub-nets"),
    **{name: Variant({"loss.distance": name}, "a collaborative loss") for name in ("l1", "kl", "reverse_kl", "jsd")},
    "transductive": Variant({"train.transductive": True}, by={"best": {"loss.seen_only": False}}),
    **{kind: Variant({"blend.kind": kind}) for kind in ("names", "no_names")},
    # A power of coordinates along arbitrary directions would only distort the vectors.
    "class_vectors": Variant(
        {"data.class_vectors": TEXT_ENCODER}, by={"best": {"model.attribute_power": 1.0, "model.class_sharpness": 2.0}}
    ),
    **{
        kind: Variant(
            {"generator.kind": kind, "train.epochs": 300, "train.calibration": 0.0},
            "a frozen backbone",
            {"SUN": {"train.epochs": 400}, "AWA2": {"train.epochs": 120}},
        )
        for kind in ("f_vaegan", "tf_vaegan")
    },
    # The authors' settings for conventional ZSL. Theirs for CUB differ only in the seed.
    "czsl": Variant(
        {},
        "both sub-nets",
        {"SUN": {"model.alpha": 0.2, "loss.vat": 0.1, "loss.p_scl": 0.0}, "AWA2": {"model.alpha": 0.5}},
    ),
    "decoder_features": Variant({"generator.feature_epochs": 200}, by={"best": {"generator.feature_epochs": 10}}),
}
VARIANTS = RECIPES | CHANGES


def with_variants(config: "ConfigDict", variants: str) -> "ConfigDict":
    """Applies the comma-separated `variants`, whose order does not matter."""
    names = list(dict.fromkeys(filter(None, (name.strip().lower() for name in variants.split(",")))))
    for name in (name for name in names if name not in VARIANTS):
        raise InputError(f"There is no variant {name!r}. {suggest(name, VARIANTS)}")
    recipes, changes = ([name for name in names if name in kind] for kind in (RECIPES, CHANGES))
    if len(recipes) > 1:
        raise InputError(f"The variants {recipes[0]} and {recipes[1]} are two whole recipes. Choose one.")

    def settings(name: str) -> Flat:
        extras = (VARIANTS[name].by.get(key, {}) for key in (config.data.source, *recipes))
        return VARIANTS[name].settings | {key: value for extra in extras for key, value in extra.items()}

    flat = complete(config)
    for name in recipes:
        flat = switch(flat, (flat | settings(name))["model.kind"]) | settings(name)
    before, set_by = dict(flat), dict[str, str]()
    for name in changes:
        for key, value in settings(name).items():
            if settings(other := set_by.setdefault(key, name))[key] != value:
                raise InputError(f"The variants {other} and {name} disagree about {key}. Choose one.")
        if settings(name) and settings(name).items() <= before.items():
            raise InputError(f"The variant {name} changes nothing in {','.join(recipes) or config.name}. Leave it out.")
        flat |= settings(name)
    read = used(flat)
    for name in changes:
        if lacking := [key for key in settings(name) if key not in read]:
            raise InputError(f"The variant {name} sets {lacking[0]}, which {method_name(flat)} lacks. Leave it out.")
        if (needs := CHANGES[name].needs) and not _NEEDS[needs](collections.defaultdict(bool, flat)):
            others = ",".join(other for other in names if other != name) or config.name
            raise InputError(f"The variant {name} needs {needs}, which {others} does not give. Leave it out.")
    config.unlock()
    for section in list(config):
        del config[section]
    config.update(nest(flat))
    return config.lock()
