"""The settings that any run has, and how a method declares its own. docs/configuration.md explains each."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from transzero_jax import registry

Flat = dict[str, Any]  # settings under dotted keys
TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SIGLIP = "google/siglip2-base-patch16-224"


class Setting(NamedTuple):
    """A config key's default, which also gives its type, and the values that it may take.

    `role` tells a sweep what trials that differ in it can share. A "traced" number may be a JAX tracer,
    so they share a compiled step. One that only "scoring" reads lets them share the training itself.
    """

    default: Any
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    role: Literal["", "traced", "scoring"] = ""


def choice(*names: str) -> Setting:
    """One of `names`, by default the first."""
    return Setting(names[0], choices=names)


def weight(default: float) -> Setting:
    """A traced number that is not negative, such as a loss term's weight."""
    return Setting(default, 0, role="traced")


CORE = {
    "name": Setting("run", role="scoring"),
    "seed": Setting(0, 0, 2**31 - 1, role="traced"),
    "precision": choice("auto", "float32", "bfloat16"),
    "data.source": Setting("CUB"),
    "data.name": Setting(""),
    "data.root": Setting("data"),
    "data.table": Setting(""),
    "data.columns": Setting(""),
    "data.sheet": Setting(""),
    "data.layout": choice("", "rows", "columns", "long"),
    "data.reading": Setting(2, 1, 2),
    "data.image_size": Setting(448, 1),
    "data.preprocessing": choice("crop", "stretch"),
    "data.statistics": choice("backbone", "imagenet", "listed"),
    "data.cache": Setting(True),
    "data.class_vectors": Setting(""),
    "data.attribute_vectors": Setting(TEXT_ENCODER),
    "backbone.name": Setting("timm/resnet101.tv_in1k"),
    "model.kind": Setting("transzero"),
    "blend.kind": choice("none", "names", "no_names"),
    "blend.backbone": Setting(SIGLIP),
    "blend.network": Setting(True),
    "generator.kind": choice("none", "f_vaegan", "tf_vaegan"),
    "train.protocol": choice("validate", "fixed", "paper"),
    "train.folds": Setting(1, 1),
    "train.calibration": Setting(1.0, role="scoring"),
}
# Those of a method that is trained by gradient descent.
TRAINING = {
    "data.unlabelled": Setting(""),
    "data.flip": Setting(False),
    "backbone.finetune": Setting(False),
    "backbone.learning_rate": weight(1e-5),
    "backbone.weight_decay": weight(1e-4),
    "backbone.remat": Setting(False),
    "backbone.micro_batches": Setting(1, 1),
    "train.epochs": Setting(200, 1, role="traced"),
    "train.patience": Setting(15, 1, role="scoring"),
    "train.batch_size": Setting(50, 1),
    "train.sampling": choice("shuffled", "balanced", "weighted"),
    "train.order_seed": Setting(0, 0, 2**31 - 1),
    "train.transductive": Setting(False),
    "train.optimizer": choice("adam", "adamw", "sgd"),
    "train.learning_rate": weight(1e-4),
    "train.momentum": Setting(0.9, 0, 0.99, role="traced"),
    "train.weight_decay": weight(1e-4),
    "train.schedule": choice("constant", "cosine", "halving"),
    "train.averaging": Setting(False),
}


def method_name(flat: Mapping[str, Any]) -> str:
    """The method that settings name: their generator, or without one their model."""
    return flat["model.kind"] if flat["generator.kind"] == "none" else flat["generator.kind"]


def held(kind: str) -> dict[str, Setting]:
    """The keys that a config of that `model.kind` holds. The generators' are there for when one is named."""
    return registry.methods["tf_vaegan"].declared() | registry.methods[kind].declared()


def defaults(kind: str) -> Flat:
    return {key: setting.default for key, setting in held(kind).items()} | {"model.kind": kind}


def used(flat: Mapping[str, Any]) -> Flat:
    """Those of the settings that their method reads."""
    keys = registry.methods[method_name(flat)].reads(flat)
    return {key: value for key, value in flat.items() if key in keys}


def flatten(nested: Any, prefix: str = "") -> Flat:
    """A config, or any nested mappings, under dotted keys."""
    flat: Flat = {}
    for key, value in nested.items():
        flat |= flatten(value, f"{prefix}{key}.") if hasattr(value, "items") else {prefix + key: value}
    return flat


def nest(flat: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    """The inverse of `flatten`."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, last = key.split(separator)
        section = nested
        for name in sections:
            section = section.setdefault(name, {})
        section[last] = value
    return nested
