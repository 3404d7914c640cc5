"""The version of what is stored, and migrations from earlier ones. They are made on reading."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from transzero_jax.config.settings import Flat, defaults, flatten, held, used
from transzero_jax.errors import InputError
from transzero_jax.files import read_json

FORMAT = 2
# (key, value in a run that was begun in format 1, value that the same command gives now). The run keeps its own.
CHANGED_DEFAULTS = {
    ("model.kind", "transzero", "transzero_avt"),
    ("data.reading", 1, 2),
    ("model.few_classes", 0, 100),
    ("model.attribute_power", 0.5, 1.0),
    ("model.class_sharpness", 0.7, 2.0),
    ("data.statistics", "listed", "backbone"),
    ("data.statistics", "imagenet", "backbone"),
}
# Format 1's names for TransZero++'s weights, and today's.
_RENAMES = [
    (r"(avt|vat)_vectors/", r"\1_decoder/embed/"),
    (r"(avt|vat)_(mapping|diagonal|matrix)", r"\1_decoder/\2"),
    (r"(avt|vat)_geometry/", r"\1_encoder/geometry/"),
    (r"((?:avt|vat)_(?:en|de)coder)(\d+)/(\w+)", r"\1/\3\2"),
    (r"(?<![^/])(params|model|base)/(embed|avt_\w+|vat_\w+)/", r"\1/network/\2/"),
    (r"^optimizer/", "opt_state/"),
]


def read_versioned(path: Any) -> dict[str, Any]:
    """A JSON file that has a "format"."""
    stored = read_json(path)
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        raise InputError(f"{path} was not written by transzero_jax. Give the folder of a run, or of an export.")
    if stored["format"] > FORMAT:
        raise InputError(f"{path} is in format {stored['format']}, of a later release. Upgrade transzero_jax.")
    return stored


def run_settings(stored: Mapping[str, Any]) -> Flat:
    """A config.json's settings, with the defaults of any that are newer than the run."""
    flat = flatten(stored)
    if "data.statistics" in flat:
        return defaults(flat["model.kind"]) | flat
    flat |= {"model.kind": _kind(stored["model"]), "data.statistics": _statistics(flat["data.preprocessing"])}
    flat |= {"data.reading": 1, "model.few_classes": 0}
    flat = defaults(flat["model.kind"]) | {key: flat[key] for key in held(flat["model.kind"]) if key in flat}
    return defaults(flat["model.kind"]) | used(flat)  # format 1 also kept settings that it ignored


def model_description(stored: dict[str, Any]) -> dict[str, Any]:
    """A model.json's content. Its "format" stays, since its tensors need it."""
    if stored["format"] > 1:
        return stored
    model, settings = stored["model"], Flat({"generator.kind": "none"})
    if model["kind"] == "generative":
        kind = "tf_vaegan" if model["feedback"] else "f_vaegan"
        settings = {"generator.kind": kind, "generator.width": model["width"]}
        settings["generator.feature_epochs"], model = int(bool(model["base"])), model["base"] or {"kind": "transzero"}
    settings |= {f"model.{key}": value for key, value in model.items()} | {"model.kind": _kind(model)}
    settings = {key: value for key, value in settings.items() if key in held(settings["model.kind"])}
    backbone = stored["backbone"] | {"statistics": _statistics(stored["preprocessing"])}
    return stored | {"settings": settings, "backbone": backbone}


def model_tensors(tensors: dict[str, np.ndarray], stored: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """A model's tensors, by path. `stored` is its description."""
    if stored["format"] > 1:
        return tensors
    tensors, model = renamed(tensors), stored["model"].get("base") or stored["model"]
    if model.get("rms_pooling") and model["prototype_weight"]:
        tensors[f"model/constants/{'base/' if 'base' in stored['model'] else ''}prototypes/rms"] = np.ones((), "f")
    return tensors


def renamed(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Format 1's tensors, of a model or a checkpoint, under today's paths."""

    def rename(path: str) -> str:
        for old, new in _RENAMES:
            path = re.sub(old, new, path)
        return path

    return {rename(path): tensor for path, tensor in tensors.items()}


def _kind(model: Mapping[str, Any]) -> str:
    """In format 1, `best` was TransZero++ with some switches on."""
    switched = any(model.get(key) for key in ("standardize", "cosine_scale", "prototype_weight"))
    return "best" if model["kind"] == "transzero" and switched else model["kind"]


def _statistics(preprocessing: str) -> str:
    return "imagenet" if preprocessing == "stretch" else "listed"
