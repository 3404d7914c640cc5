"""A blend as a model holds it."""

import dataclasses
import functools
import re
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from transzero_jax.blend.scorer import NETWORK, TEXTS, Scorer, Weights
from transzero_jax.blend.sources import Classes, Photos, Solved
from transzero_jax.blend.traits import Traits

VIEWS = ("vision", "language")
# What each source stands for, to a user.
KINDS = {"name": "name", "description": "description", "photos": "photos", "offset": "prior"}


def kind_of(source: str) -> str:
    return KINDS.get(re.split("[,:]", source)[0], "attributes")


@dataclasses.dataclass(frozen=True, eq=False)
class Blend:
    """The sources for a model's classes, and all that validation learnt of them.

    Attributes:
        bar: the weights of a photo's first `Scorer.signs`. It fits if their sum is not negative.
        traits: None if the classes have no attributes.
    """

    scorer: Scorer
    weights: Weights
    bar: Float[np.ndarray, " K"]
    traits: Traits | None

    @property
    def classes(self) -> Classes:
        return self.scorer.classes

    @property
    def views(self) -> list[str]:
        """One for each backbone that it needs."""
        return [view for view in VIEWS if view in self.scorer.solved.centre]

    @property
    def reads_network(self) -> bool:
        return NETWORK in self.weights

    @property
    def reads_texts(self) -> bool:
        return any(source in self.weights for source in TEXTS)

    def with_classes(self, classes: Classes) -> "Blend":
        return dataclasses.replace(self, scorer=dataclasses.replace(self.scorer, classes=classes))

    def shares(self, photos: Photos) -> dict[str, Float[Any, "N C"]]:
        """The parts of the scores, by the `kind_of` their source."""
        found: dict[str, Any] = {}
        for source, part in self.scorer.weighted(self.scorer.sources(photos), self.weights).items():
            found[kind_of(source)] = found.get(kind_of(source), 0) + part
        return found

    def scores(self, photos: Photos) -> Float[Any, "N C"]:
        """Logits, of NumPy's arrays or JAX's."""
        return functools.reduce(lambda a, b: a + b, self.shares(photos).values())

    def fits(self, photos: Photos, scores: Float[np.ndarray, "N C"]) -> Bool[np.ndarray, " N"]:
        return self.scorer.signs(photos, scores)[:, : len(self.bar)] @ self.bar >= 0

    def stored(self) -> dict[str, Any]:
        """Nested mappings of arrays."""
        scorer = {"solved": vars(self.scorer.solved), "classes": self.classes._asdict()}
        own = {"nonsense": self.scorer.nonsense, "weights": self.weights, "bar": self.bar}
        return scorer | own | {"traits": vars(self.traits) if self.traits else {}}

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> "Blend":
        scorer = Scorer(Solved(**stored["solved"]), Classes(**stored["classes"]), stored["nonsense"])
        return cls(scorer, stored["weights"], stored["bar"], Traits(**stored["traits"]) if "traits" in stored else None)
