"""Refusing settings that are unknown, out of range or at odds with each other."""

import math
from collections.abc import Iterator

from ml_collections import ConfigDict

from transzero_jax.config.defaults import base_config, flatten
from transzero_jax.errors import InputError, suggest

_CHOICES = {
    "precision": ("auto", "float32"),
    "data.source": ("CUB", "SUN", "AWA2", "ImageNet", "demo", "folder"),
    "data.preprocessing": ("crop", "stretch"),
    "model.kind": ("transzero", "vit_zsl", "eszsl"),
    "model.geometry": ("sinusoids", "learnt", "none"),
    "loss.distance": ("l2", "l1", "kl", "reverse_kl", "jsd"),
    "train.protocol": ("validate", "fixed", "paper"),
    "train.sampling": ("shuffled", "balanced", "weighted"),
    "train.optimizer": ("adam", "adamw", "sgd"),
    "train.schedule": ("constant", "cosine", "halving"),
    "generator.kind": ("none", "f_vaegan", "tf_vaegan"),
}
# Other whole numbers are at least 1, and other real numbers at least 0.
_RANGES = {
    **dict.fromkeys(("seed", "train.order_seed"), (0, 2**31 - 1)),
    **dict.fromkeys(("model.encoder_layers", "model.decoder_layers", "generator.feature_epochs"), (0, math.inf)),
    **dict.fromkeys(("model.dropout", "train.momentum"), (0, 0.99)),
    **dict.fromkeys(("model.alpha", "model.prototype_weight"), (0, 1)),
    **dict.fromkeys(("model.feature_ridge", "model.class_ridge", "model.class_sharpness"), (1e-6, math.inf)),
    "model.attribute_power": (0.1, 1),
    "train.calibration": (-math.inf, math.inf),
}


def check(config: ConfigDict) -> None:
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
    for conflict in _conflicts(config):
        raise InputError(conflict)


def _conflicts(config: ConfigDict) -> Iterator[str]:
    data, backbone, model, generator = config.data, config.backbone, config.model, config.generator
    for key in ("heads", "encoder_heads"):
        if model.width % model[key]:
            yield f"model.{key}={model[key]} does not divide model.width={model.width}. Change either."
    if not (model.avt or model.vat):
        yield "model.avt and model.vat are both off, which leaves no model. Keep one."
    if backbone.finetune and (model.kind == "eszsl" or model.prototype_weight or generator.kind != "none"):
        yield (
            "backbone.finetune cannot be used with a closed-form or generative model, which needs frozen features. "
            "Set model.prototype_weight=0, model.kind=transzero and generator.kind=none."
        )
    if not backbone.finetune and (data.flip or backbone.micro_batches > 1):
        key = "data.flip=false" if data.flip else "backbone.micro_batches=1"
        yield f"Flips and micro-batches are for a fine-tuned backbone. Set {key}, or backbone.finetune=true."
    if config.train.transductive and (model.kind == "eszsl" or generator.kind != "none"):
        yield "train.transductive is a loss term, which ESZSL and the generators do not have. Turn it off."
    if generator.kind != "none" and model.kind != "transzero":
        yield f"generator.kind={generator.kind} cannot be used with model.kind={model.kind}. Use model.kind=transzero."
    if data.unlabelled and not (config.train.transductive and data.source == "folder"):
        yield "data.unlabelled is for transductive training on one's own photos. Use `transzero fit --unlabelled`."
    if not data.class_vectors and (data.source == "ImageNet" or (data.source == "folder" and not data.table)):
        yield "These classes have no attributes. Set data.class_vectors to a text encoder or a file of vectors."
