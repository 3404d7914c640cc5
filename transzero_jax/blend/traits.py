"""The probability that a photo shows each attribute, read from the photo and not from its class's row."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from transzero_jax.backbones.vectors import unit
from transzero_jax.blend.scorer import NETWORK
from transzero_jax.blend.sources import Photos, Solved, Views
from transzero_jax.blend.weights import Episode

VISIBLE = 0.1  # the least reliability at which the model is said to see an attribute
MOST_CELLS = 100_000


@dataclasses.dataclass(frozen=True)
class Traits:
    """A class has an attribute if its value is above that one's `cuts`.

    Attributes:
        weights: of each reading in the attribute's log odds.
        reliability: on held-out classes, the share of the base rate's Brier score that the probabilities remove.
        attended: the correlation there between the attribute and the network's own score for it.
    """

    cuts: Float[np.ndarray, " A"]
    weights: dict[str, Float[np.ndarray, " A"]]
    reliability: Float[np.ndarray, " A"]
    attended: Float[np.ndarray, " A"]

    @property
    def visible(self) -> Bool[np.ndarray, " A"]:
        return self.reliability >= VISIBLE

    def probabilities(self, solved: Solved, photos: Photos) -> Float[np.ndarray, "N A"]:
        found = readings(solved, self.cuts, photos)
        return expit(sum(weight * found[reading] for reading, weight in self.weights.items()))


def expit(x: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    """SciPy's would add a fifth of a second to each `predict`."""
    return (1 + np.tanh(x / 2)) / 2


def cuts_of(matrix: Float[np.ndarray, "C A"], known: Bool[np.ndarray, "C A"]) -> Float[np.ndarray, " A"]:
    """Each attribute's median over the classes; or where that is also its top, as for a common flag, just below."""
    cuts = np.zeros(matrix.shape[1], np.float32)
    for a in np.flatnonzero(known.any(0)):
        values = matrix[known[:, a], a]
        middle, below = np.median(values), values[values < values.max()]
        cuts[a] = middle if middle < values.max() or not len(below) else (below.max() + middle) / 2
    return cuts


def readings(solved: Solved, cuts: Float[np.ndarray, " A"], photos: Photos) -> Views:
    """The base rate, a linear probe in each view, the likeness to the attribute's name, and the network's score."""
    has, embedded = (solved.attributes > cuts).astype(np.float32), solved.embed(photos.pooled)
    rates = (has.sum(0) + 0.5) / (len(has) + 1)
    found = {"rate": np.tile(np.log(rates / (1 - rates)), (len(next(iter(embedded.values()))), 1))}
    columns = zip(np.sort(solved.attributes.T), solved.attributes.T, strict=True)
    ranks = np.transpose([row.searchsorted(x) + row.searchsorted(x, "right") for row, x in columns]) / len(has) - 1
    for view, x in embedded.items():
        found[f"probe:{view}"] = x @ solved.probe(view, ranks)
    if solved.words.size and "language" in embedded:
        found["words:language"] = embedded["language"] @ unit(solved.words @ solved.whiten["language"]).T
    if photos.attributes is not None:
        found[NETWORK] = photos.attributes
    return found


def fit_traits(folds: Sequence[Episode], cuts: Float[np.ndarray, " A"]) -> Traits:
    """A logistic regression that all attributes share, whose slope each then bends by its own evidence."""
    from sklearn.linear_model import LogisticRegression

    rng, parts = np.random.default_rng(0), []
    for fold in folds:
        rows = rng.permutation(np.flatnonzero(~fold.trained[fold.labels]))[: max(MOST_CELLS // len(cuts), 200)]
        labels, found = fold.labels[rows], readings(fold.scorer.solved, cuts, fold.photos.take(rows))
        shares = fold.scorer.classes.known[labels] / np.bincount(labels)[labels, None]  # each class counts once
        parts.append((np.stack(list(found.values()), -1), fold.scorer.classes.attributes[labels] > cuts, shares))
    x, truth, shares = map(np.concatenate, zip(*parts, strict=True))
    scale = x.std((0, 1)).clip(1e-6)
    # Two rows with no readings keep both outcomes present.
    cells = np.vstack([x.reshape(-1, len(scale)) / scale, np.zeros((2, len(scale)))]), np.append(truth, [False, True])
    model = LogisticRegression(fit_intercept=False).fit(*cells, np.append(shares, [1, 1]))
    shared = model.coef_[0] / scale
    base, evidence = x[..., 0] * shared[0], x[..., 1:] @ shared[1:]
    p = expit(base + evidence)
    errors = [(shares * (guess - truth) ** 2).sum(0) + 1e-9 for guess in (p, expit(x[..., 0]))]
    slopes = 1 + (shares * (truth - p) * evidence).sum(0) / ((shares * p * (1 - p) * evidence**2).sum(0) + 8)
    weights = {name: weight * slopes.clip(0) for name, weight in zip(found, shared, strict=True)}
    weights["rate"] = np.full(len(cuts), shared[0])
    attended = _correlation(x[..., -1], truth, shares) * (NETWORK in found)
    return Traits(cuts, weights, (1 - errors[0] / errors[1]).clip(0), attended)


def _correlation(a: np.ndarray, b: np.ndarray, shares: Float[np.ndarray, "N A"]) -> Float[np.ndarray, " A"]:
    a, b = (np.sqrt(shares) * (x - (shares * x).sum(0) / shares.sum(0).clip(1e-9)) for x in (a, b))
    return (unit(a.T) * unit(b.T)).sum(1)
