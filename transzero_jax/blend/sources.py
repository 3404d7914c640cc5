"""The sources of a class's score. Each is the product of a vector for the photo and one for the class.

A view is a backbone's pooled vectors: "vision", or "language", which shares its space with a text tower.
"""

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from transzero_jax.backbones.vectors import unit

Views = dict[str, np.ndarray]
# On held-out classes of birds, animals and scenes, a factor of three in any of these changes little.
BETWEEN, FEATURE_RIDGE, SHARPNESS, CLASS_RIDGE, WORD_RIDGE, CROWD = 0.1, 4.0, 0.5, 0.1, 2.0, 8.0


class Photos(NamedTuple):
    """What is read of some photos: `pooled` vectors, and any network's class `scores` and `attributes`."""

    pooled: dict[str, Float[np.ndarray, "N F"]]
    scores: Float[np.ndarray, "N C"] | None = None
    attributes: Float[np.ndarray, "N A"] | None = None

    def take(self, rows: Any) -> "Photos":
        return jax.tree.map(lambda x: x[rows], self)


class Classes(NamedTuple):
    """All that is known of some classes.

    Attributes:
        attributes, known: their rows of the table, and which entries are given and not estimated.
        names, descriptions: the text tower's unit vectors, or zeros where there is no such text.
        coded: whether a name looks like a code.
        counts, means: how many photos each has, and the mean of their unit vectors in each view.
        places: each one's position among the classes that were trained on, or -1.
    """

    attributes: Float[np.ndarray, "C A"]
    known: Bool[np.ndarray, "C A"]
    names: Float[np.ndarray, "C D"]
    descriptions: Float[np.ndarray, "C D"]
    coded: Bool[np.ndarray, " C"]
    counts: Int[np.ndarray, " C"]
    means: dict[str, Float[np.ndarray, "C F"]]
    places: Int[np.ndarray, " C"]

    @classmethod
    def described(cls, *description: Any, like: Views) -> "Classes":
        """Classes with the fields before `counts` and no photos, in views as wide as those of `like`."""
        count = len(description[0])
        means = {view: np.zeros((count, x.shape[-1]), np.float32) for view, x in like.items()}
        return cls._make([*description, np.zeros(count, int), means, np.full(count, -1)])

    def take(self, rows: Any) -> "Classes":
        return jax.tree.map(lambda x: x[rows], self)

    def with_photos(self, pooled: Views, labels: Int[np.ndarray, " N"]) -> "Classes":
        """With more photos. A class that gets none stays exactly as it is."""
        counts, means = self.counts + np.bincount(labels, minlength=len(self.counts)), {}
        for view, before in self.means.items():
            means[view] = before.copy()
            np.add.at(means[view], labels, (unit(pooled[view]) - before[labels]) / counts[labels, None])
        return self._replace(counts=counts, means=means)


@dataclasses.dataclass(frozen=True)
class Solved:
    """What the training photos and their S classes leave. Adding classes or photos later changes none of it.

    Attributes:
        centre, whiten: map a view's unit vectors to ones in which what varies within a class counts for less.
        means: the classes' mean vectors, about the centre.
        attributes: the classes' rows. `inverse` is that of their kernel, with its ridge.
        words: the text tower's vectors of the attributes' names, about their mean.
        name, description: the means of the classes' texts.
        typical: their median number of photos.
    """

    centre: dict[str, Float[np.ndarray, " F"]]
    whiten: dict[str, Float[np.ndarray, "F F"]]
    means: dict[str, Float[np.ndarray, "S F"]]
    attributes: Float[np.ndarray, "S A"]
    inverse: Float[np.ndarray, "S S"]
    words: Float[np.ndarray, "A D"]
    name: Float[np.ndarray, " D"]
    description: Float[np.ndarray, " D"]
    typical: Float[np.ndarray, ""]

    def embed(self, pooled: Views) -> Views:
        """The photos' side of each view."""
        return {view: unit((unit(pooled[view]) - self.centre[view]) @ w) for view, w in self.whiten.items()}

    def keeping(self, views: Collection[str]) -> "Solved":
        centre, whiten, means = ({view: x[view] for view in views} for x in (self.centre, self.whiten, self.means))
        return dataclasses.replace(self, centre=centre, whiten=whiten, means=means)

    def profile(self, attributes: Float[np.ndarray, "C A"]) -> Float[np.ndarray, "C A"]:
        """How classes differ from the typical trained one."""
        return _profile(attributes, self.attributes)

    def probe(self, view: str, targets: Float[np.ndarray, "S K"]) -> Float[np.ndarray, "F K"]:
        """Ridge regression from what `embed` gives to some centred values of the trained classes."""
        means = unit(self.means[view] @ self.whiten[view])
        return means.T @ np.linalg.solve(means @ means.T + np.eye(len(means)), targets).astype(np.float32)

    def completed(self, classes: Classes) -> Classes:
        """A class whose row is blank gets the row that its photos suggest, or without any, its name."""
        if not classes.known.size or (described := classes.known.any(1, keepdims=True)).all():
            return classes
        view = max(self.whiten, key=lambda view: view == "language")
        looks = np.where(classes.counts[:, None] > 0, classes.means[view] - self.centre[view], 0)
        if view == "language":
            looks += np.where(classes.names.any(1) & (classes.counts == 0), (classes.names - self.name).T, 0).T
        typical = self.attributes.mean(0)
        guessed = typical + 2 * unit(looks @ self.whiten[view]) @ self.probe(view, self.attributes - typical)
        guessed = guessed.clip(self.attributes.min(0), self.attributes.max(0))
        return classes._replace(attributes=np.where(described, classes.attributes, guessed))

    def expected(self, classes: Classes) -> Float[np.ndarray, "C S"]:
        """Kernel ridge regression: each class as a mixture of the trained ones, from its attributes alone.

        A trained class is left out of its own, so that its description is as good a guess as a new class's.
        """
        mixture = _kernel(self.profile(classes.attributes), self.profile(self.attributes)) @ self.inverse
        rows, own = np.flatnonzero(classes.places >= 0), classes.places[classes.places >= 0]
        mixture[rows] -= (mixture[rows, own] / self.inverse[own, own])[:, None] * self.inverse[own]
        return mixture

    def crowding(self, view: str, vectors: Float[np.ndarray, "C F"], places: Int[np.ndarray, " C"]) -> np.ndarray:
        """How near each class's predicted vector lies to other, trained classes, beyond what is usual among those."""
        means = self.means[view] @ self.whiten[view]

        def nearness(vectors: np.ndarray, places: np.ndarray) -> np.ndarray:
            others = places[:, None] != np.arange(len(means))
            return np.log(np.exp(CROWD * vectors @ unit(means).T).mean(1, where=others)) / CROWD

        left_out = unit(means - (self.inverse / self.inverse.diagonal()[:, None]) @ means)
        return nearness(vectors, places) - nearness(left_out, np.arange(len(means))).mean()

    def vectors(self, classes: Classes) -> Views:
        """The classes' side of each source, by "SOURCE:VIEW", but for the texts'."""
        classes, found = self.completed(classes), {}
        mixture = self.expected(classes)
        for view, whiten in self.whiten.items():
            found[f"photos:{view}"] = unit((classes.means[view] - self.centre[view]) @ whiten)
            found[f"photos:{view}"][classes.counts == 0] = 0
            if self.attributes.size:
                found[f"attributes:{view}"] = unit(mixture @ (self.means[view] @ whiten))
        if self.words.size and "language" in self.whiten:
            # Attributes whose names mean nearly the same share one say.
            apart = np.linalg.solve(self.words @ self.words.T + WORD_RIDGE * np.eye(len(self.words)), self.words)
            found["words:language"] = unit(self.profile(classes.attributes) @ apart @ self.whiten["language"])
        return {source: x.astype(np.float32) for source, x in found.items()}


def solve(
    pooled: Views, labels: Int[np.ndarray, " N"], classes: Classes, words: Float[np.ndarray, "A D"]
) -> tuple[Solved, Classes]:
    """From training photos and classes without any, the constants and the classes with those photos."""
    classes = classes.with_photos(pooled, labels)
    trained = classes.counts > 0
    classes = classes._replace(places=np.where(trained, np.cumsum(trained) - 1, -1))
    centre, whiten, means = {}, {}, {}
    for view, x in pooled.items():
        own = classes.means[view][labels]
        centre[view] = classes.means[view][trained].mean(0)
        whiten[view] = _whitening(unit(x) - own + BETWEEN**0.5 * (own - centre[view]), unit(x).var(0).mean())
        means[view] = classes.means[view][trained] - centre[view]
    attributes, counts = classes.attributes[trained], classes.counts[trained]
    profiles = _profile(attributes, attributes)
    # The mean of a few photos is a poor guide to other classes.
    inverse = np.linalg.inv(_kernel(profiles, profiles) + np.diag(CLASS_RIDGE * (0.75 + 1 / counts)))
    words = unit(words - words.mean(0)) if len(words) > 1 else words[:0]
    name, description = (
        x[trained].sum(0) / max(int(x[trained].any(1).sum()), 1) for x in (classes.names, classes.descriptions)
    )
    return Solved(
        centre, whiten, means, attributes, inverse.astype(np.float32), words, name, description, np.median(counts)
    ), classes


def _whitening(residuals: Float[np.ndarray, "N F"], variance: float) -> Float[np.ndarray, "F F"]:
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    return (axes / np.sqrt(variances.clip(0) / (FEATURE_RIDGE * variance + 1e-12) + 1) @ axes.T).astype(np.float32)


def _profile(attributes: Float[np.ndarray, "C A"], trained: Float[np.ndarray, "S A"]) -> Float[np.ndarray, "C A"]:
    """The square root gives rare attributes their say."""
    ours, theirs = (unit(np.sign(x) * np.sqrt(np.abs(x))) for x in (attributes, trained))
    return unit(ours - theirs.mean(0))


def _kernel(a: Float[np.ndarray, "C A"], b: Float[np.ndarray, "S A"]) -> Float[np.ndarray, "C S"]:
    return np.exp(SHARPNESS * (a @ b.T - 1))
