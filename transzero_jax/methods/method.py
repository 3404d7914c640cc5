"""The interface that every method meets."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
from jaxtyping import Array, Bool, Int

from transzero_jax import losses, registry
from transzero_jax.config.settings import CORE, TRAINING, Flat, Setting, method_name, nest
from transzero_jax.data.tables.table import ClassTable
from transzero_jax.methods.data import TrainingData
from transzero_jax.nn import Outputs

Variables = dict[str, Any]


class Batch(NamedTuple):
    """`mask` marks the labelled rows, and `unlabelled` those of transductive training. The rest is padding."""

    inputs: Any
    labels: Int[Array, " B"]
    mask: Bool[Array, " B"]
    unlabelled: Bool[Array, " B"] | None = None


class Method:
    """A way to score classes from features. Subclass it, give it a `model`, and name it with `register_method`.

    Attributes:
        settings: its config keys, added to its parents': a default, a `Setting`, or None to drop a key.
        trains: whether gradient descent follows `solve`, with the settings of `config.train`.
        candidates: for a method that does not train, the settings that validation chooses among.
        needs_regions: without it, `features.regions` may be None.
        needs_attribute_vectors: whether `solve` is given vectors of the attributes' names.
        config: the run's settings, as in `self.config.model.width`.
    """

    settings: ClassVar[Mapping[str, Any]] = {}
    trains: ClassVar[bool] = True
    candidates: ClassVar[Sequence[Flat]] = ({},)
    needs_regions: bool = True
    needs_attribute_vectors: bool = False

    def __init__(self, flat: Mapping[str, Any]) -> None:
        self.flat, self.config = dict(flat), _namespace(nest(flat))

    def model(self) -> nn.Module:
        """A module from `(features, class_attributes, deterministic)` to `Outputs`, for any number of classes."""
        raise NotImplementedError

    def loss(self, outputs: Outputs, batch: Batch, seen: losses.Seen) -> tuple[losses.Scalar, losses.Terms]:
        """The total, and terms to log. By default it is the cross-entropy among the seen classes."""
        return losses.cross_entropy(outputs.scores, batch.labels, seen, batch.mask), {}

    def solve(self, data: TrainingData) -> Variables:
        """Variables that come from the data: "constants", and any "params" that training should start from."""
        return {}

    def conflicts(self) -> Iterator[str]:
        """A message for each way in which the settings are at odds."""
        if self.config.train.transductive and "loss.transductive" not in self.reads(self.flat):
            yield f"train.transductive needs a loss term that {self.name} does not have. Turn it off."

    def check_classes(self, variables: Variables, table: ClassTable) -> None:
        """Raises an `InputError` if the trained model cannot score these classes."""

    @property
    def name(self) -> str:
        return method_name(self.flat)

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """The method with other values of some settings."""
        return type(self)(self.flat | dict(changes))

    @classmethod
    def declared(cls) -> dict[str, Setting]:
        found = CORE | TRAINING if cls.trains else dict(CORE)
        for parent in reversed(cls.__mro__):
            for key, given in vars(parent).get("settings", {}).items():
                inherited = found.get(key, Setting(given))
                found[key] = given if isinstance(given, Setting) else inherited._replace(default=given)
        return {key: setting for key, setting in found.items() if setting.default is not None}

    @classmethod
    def reads(cls, flat: Mapping[str, Any]) -> dict[str, Setting]:
        """The settings that take effect in a run with `flat`."""
        return cls.declared()

    def with_role(self, *roles: str) -> Flat:
        """The values of those settings that it reads and that have one of `roles`."""
        return {key: self.flat[key] for key, setting in self.reads(self.flat).items() if setting.role in roles}


def register_method[T](name: str) -> Callable[[T], T]:
    """A decorator that lets `model.kind` name a subclass of `Method`. Stored models hold that name, and no code."""
    return registry.methods.register(name)


def method_of(flat: Mapping[str, Any]) -> Method:
    return registry.methods[method_name(flat)](flat)


def _namespace(nested: Any) -> Any:
    return SimpleNamespace(**{k: _namespace(v) for k, v in nested.items()}) if isinstance(nested, dict) else nested
