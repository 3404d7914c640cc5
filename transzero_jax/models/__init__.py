"""Pure Linen modules from features and class attributes to named outputs."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from transzero_jax.models.closed_form import ESZSL
from transzero_jax.models.transzero import TransZero
from transzero_jax.models.vaegan import Generative
from transzero_jax.models.vit_zsl import ViTZSL

Model = TransZero | ViTZSL | ESZSL | Generative
_KINDS: dict[str, type[Model]] = {"transzero": TransZero, "vit_zsl": ViTZSL, "eszsl": ESZSL, "generative": Generative}


def _fields(kind: type[Model]) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.name not in ("parent", "name")]


def build_model(settings: Mapping[str, Any]) -> Model:
    """The model of `settings["kind"]`, with those of the settings that it has."""
    kind = _KINDS[settings["kind"]]
    fields: dict[str, Any] = {name: settings[name] for name in _fields(kind) if name in settings}
    return kind(**{name: build_model(x) if isinstance(x, Mapping) else x for name, x in fields.items()})


def model_settings(model: Model) -> dict[str, Any]:
    """The inverse of `build_model`."""
    fields = {name: getattr(model, name) for name in _fields(type(model))}
    kind = next(name for name, kind in _KINDS.items() if isinstance(model, kind))
    return {"kind": kind} | {name: model_settings(x) if isinstance(x, Model) else x for name, x in fields.items()}
