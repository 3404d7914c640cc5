"""A config at a method's defaults, and changing its method."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from transzero_jax import registry
from transzero_jax.config.settings import CORE, Flat, defaults, flatten, nest

if TYPE_CHECKING:
    from ml_collections import ConfigDict

BASE = CORE["model.kind"].default


def base_config(kind: str = BASE) -> "ConfigDict":
    """Every setting of the method `kind`, at its default. TransZero++'s are the authors' for CUB."""
    return as_config(defaults(kind))


def as_config(flat: Mapping[str, Any]) -> "ConfigDict":
    from ml_collections import ConfigDict

    return ConfigDict(nest(flat)).lock()


def switch(flat: Flat, kind: str) -> Flat:
    """The settings for another method. A value carries over where both methods read it and have the same default."""
    old, new = defaults(flat["model.kind"]), defaults(kind)
    kept = [key for key in new if key in registry.methods[kind].declared() or key.startswith("generator.")]
    return new | {key: flat[key] for key in kept if key in flat and old.get(key) == new[key]}


def complete(config: "ConfigDict") -> Flat:
    """A config's settings. If its `model.kind` was set by hand, what is still at the base's default follows it."""
    flat = flatten(config)
    base, own = defaults(BASE), defaults(flat.get("model.kind", BASE))
    if flat.keys() - own.keys():
        flat = {key: value for key, value in flat.items() if key not in base or value != base[key]}
    return own | flat
