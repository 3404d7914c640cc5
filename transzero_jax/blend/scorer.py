"""Scoring photos against a set of classes."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jaxtyping import Float

from transzero_jax.backbones.vectors import unit
from transzero_jax.blend.names import trust
from transzero_jax.blend.sources import Classes, Photos, Solved, Views

# A source has a weight for classes with each of these many photos, and classes between them get one between.
KNOTS = (0, 1, 4, 1_000_000)
GROUPS = 2 * len(KNOTS) + 1
TEXTS = ("name:language", "description:language")
NETWORK = "network"
Weights = dict[str, Float[np.ndarray, " G"]]


@dataclasses.dataclass(frozen=True, eq=False)
class Scorer:
    """The sources for some classes. No class's score depends on which others are there."""

    solved: Solved
    classes: Classes
    nonsense: Float[np.ndarray, "K D"]

    @functools.cached_property
    def trust(self) -> Float[np.ndarray, " C"]:
        return trust(self.solved, self.classes, self.nonsense)

    @functools.cached_property
    def vectors(self) -> Views:
        """The classes' side of each closed-form source. A name stands in for a description that is lacking."""
        solved, classes, found = self.solved, self.classes, self.solved.vectors(self.classes)
        names = (classes.names - solved.name) * self.trust[:, None]
        described = np.where(
            classes.descriptions.any(1, keepdims=True), classes.descriptions - solved.description, names
        )
        for source, vectors, centre in zip(TEXTS, (names, described), (solved.name, solved.description), strict=True):
            if centre.any() and "language" in solved.means:
                found[source] = vectors
        if TEXTS[0] in found:
            found["name, whitened:language"] = unit(names @ solved.whiten["language"]) * self.trust[:, None]
        return found

    @functools.cached_property
    def biases(self) -> dict[str, Float[np.ndarray, " C"]]:
        """The sources that no photo changes. They hold back a hub: a class that would draw the photos of others."""
        found, solved = {"offset": np.ones(len(self.trust), np.float32)}, self.solved
        for view in (view for view in solved.means if f"attributes:{view}" in self.vectors):
            found[f"room:{view}"] = -solved.crowding(view, self.vectors[f"attributes:{view}"], self.classes.places)
        if TEXTS[0] in self.vectors:  # a name that is near the typical one says little
            found["name, distinct:language"] = -self.vectors[TEXTS[0]] @ solved.name
        return found

    @functools.cached_property
    def groups(self) -> Float[np.ndarray, "C G"]:
        """Each class's share in each weight: with a name and without, at each of `KNOTS`; and that of trained ones."""
        at, knots = (1 - 2 / (np.asarray(count) + 2) for count in (self.classes.counts, KNOTS))
        shares, named = np.stack([np.interp(at, knots, one) for one in np.eye(len(KNOTS))], 1), self.trust[:, None]
        # A class that was trained on with far fewer photos than the rest is more like one that was given them later.
        typical = float(self.solved.typical)
        ample = np.interp(self.classes.counts, [min(2, typical - 1), typical], [0, 1])
        trained = (self.classes.places >= 0) * ample
        return np.hstack([shares * named, shares * (1 - named), trained[:, None]], dtype=np.float32)

    @functools.cached_property
    def _looks(self) -> Views:
        solved, classes = self.solved, self.solved.completed(self.classes)
        mixture, counts = solved.expected(classes), classes.counts[:, None]
        return {
            view: unit(solved.centre[view] + mixture @ solved.means[view] + counts * classes.means[view])
            for view in sorted(solved.centre)
        }

    def signs(self, photos: Photos, scores: Float[np.ndarray, "N C"]) -> Float[np.ndarray, "N K"]:
        """What tells whether each photo shows one of the classes.

        They are its best score; its cosine with the class that looks most like it, in which what all classes share
        counts too; -1; whether its best class was trained on; and that cosine in any second view.
        """
        first, *second = ((unit(photos.pooled[view]) @ looks.T).max(1) for view, looks in self._looks.items())
        return np.stack([scores.max(1), first, -np.ones(len(first)), self.groups[scores.argmax(1), -1], *second], 1)

    def sources(self, photos: Photos) -> dict[str, Float[Any, "N C"]]:
        """Each source's scores, unweighted."""
        embedded, found = self.solved.embed(photos.pooled), {}
        for source, vectors in self.vectors.items():
            view = source.partition(":")[2]
            found[source] = (unit(photos.pooled[view]) if source in TEXTS else embedded[view]) @ vectors.T
        found |= {name: 0 * found[source] + bias for name, bias in self.biases.items()}
        return found | ({} if photos.scores is None else {NETWORK: photos.scores})

    def weighted(self, sources: dict[str, Any], weights: Weights) -> dict[str, Float[Any, "N C"]]:
        return {
            source: sources[source] * (self.groups @ weight) for source, weight in weights.items() if source in sources
        }
