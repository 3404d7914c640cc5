"""Pure Linen modules from features and class attributes to named outputs."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from transzero_jax.models.closed_form import ESZSL
from transzero_jax.models.transzero import TransZero

Model = TransZero | ESZSL
_KINDS: dict[str, type[Model]] = {"transzero": TransZero, "eszsl": ESZSL}


def _fields(kind: type[Model]) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.name not in ("parent", "name")]


def build_model(settings: Mapping[str, Any]) -> Model:
    """The model of `settings["kind"]`, with those of the settings that it has."""
    kind = _KINDS[settings["kind"]]
    return kind(**{name: settings[name] for name in _fields(kind) if name in settings})


def model_settings(model: Model) -> dict[str, Any]:
    """The inverse of `build_model`."""
    name = next(name for name, kind in _KINDS.items() if isinstance(model, kind))
    return {"kind": name} | {field: getattr(model, field) for field in _fields(type(model))}
