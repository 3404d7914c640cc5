"""Refusing settings that are unknown, unused, out of range or at odds with each other."""

import math
from collections.abc import Iterator

from transzero_jax import registry
from transzero_jax.config.settings import Flat, held, method_name, used
from transzero_jax.errors import InputError, some, suggest


def check(flat: Flat) -> Flat:
    """The settings, if a run can be made of them."""
    settings, declared = held(flat["model.kind"]), registry.methods[flat["model.kind"]].declared()
    for key, value in flat.items():
        if key not in settings:
            raise refusal(key, flat)
        default, low, high, choices, _ = settings[key]
        if choices and value not in choices:
            raise InputError(f"{key} cannot be {value!r}. {suggest(value, choices)}")
        if type(default) in (int, float) and not (math.isfinite(value) and low <= value <= high):
            raise InputError(f"{key} cannot be {value}. Give a finite number from {low} to {high}.")
        if key not in declared and value != default and not key.startswith("generator."):
            raise refusal(key, flat)
    for conflict in (*_conflicts(flat), *registry.methods[method_name(flat)](flat).conflicts()):
        raise InputError(conflict)
    return flat


def refusal(key: str, flat: Flat) -> InputError:
    """What to say of a key that the settings' method does not read."""
    if owners := [name for name, method in registry.methods.all().items() if key in method.declared()]:
        return InputError(
            f"The method {method_name(flat)} has no setting {key}. Leave it out, or use one that has: {some(owners)}."
        )
    return InputError(f"The config has no key {key!r}. {suggest(key, used(flat))}")


def _conflicts(flat: Flat) -> Iterator[str]:
    source, tuned = flat["data.source"], flat["backbone.finetune"]
    if not tuned and (flat["data.flip"] or flat["backbone.micro_batches"] > 1):
        key = "data.flip=false" if flat["data.flip"] else "backbone.micro_batches=1"
        yield f"Flips and micro-batches are for a fine-tuned backbone. Set {key}, or backbone.finetune=true."
    if tuned and flat["backbone.name"] == "none":
        yield "backbone.finetune needs photos, and there are only features. Set it and data.flip to false."
    if flat["data.unlabelled"] and not (flat["train.transductive"] and source == "folder"):
        yield "data.unlabelled is for transductive training on one's own photos. Use `transzero fit --unlabelled`."
    if (blend := flat["blend.kind"]) != "none":
        if tuned or flat["generator.kind"] != "none" or flat["train.protocol"] != "validate":
            yield "A blend needs a frozen backbone, no generator and train.protocol=validate. Set blend.kind=none."
        if blend == "no_names" and flat["data.class_vectors"]:
            yield "data.class_vectors are made of class names, which were to be left out. Give a table of attributes."
    bare = source == "ImageNet" or (source == "folder" and not flat["data.table"] and blend == "none")
    if bare and not flat["data.class_vectors"]:
        yield "These classes have no attributes. Set data.class_vectors to a text encoder or a file of vectors."
