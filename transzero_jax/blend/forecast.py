"""How well the classes without photos will be told apart, from how far apart their descriptions lie.

Held-out classes show how a distance between two classes turns into a rate of confusion.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from transzero_jax.backbones.vectors import unit
from transzero_jax.blend.scorer import NETWORK, Scorer, Weights
from transzero_jax.blend.weights import Episode

# The odds of taking one class for another are exp(a - b sqrt(margin)). This is (a, b) where few errors show it.
PRIOR, PRIOR_SPREAD = np.array([1.5, 2.1]), np.array([0.3, 0.2])
# The 80% interval's half-width, in arcsin(sqrt(acc)): at least, for one new class, and for one held-out class.
DOUBT = np.array([0.08, 0.27, 0.3])  # all three constants come from held-out birds, animals and scenes
MOST_CLASSES = 300


class Forecast(NamedTuple):
    """`acc` in percent with its 80% interval, and the likeliest confusions: two classes and a share of their photos."""

    acc: float
    low: float
    high: float
    pairs: list[tuple[int, int, float]]


def distances(scorer: Scorer, weights: Weights, new: Int[np.ndarray, " K"]) -> dict[str, Float[np.ndarray, "k K"]]:
    """For each source that needs no photos, the squared distance from at most `MOST_CLASSES` of `new` to each."""
    vectors = scorer.vectors | {NETWORK: scorer.solved.profile(scorer.classes.attributes)}
    chosen = {source: unit(x[new]) for source, x in vectors.items() if source in weights and x[new].any()}
    lengths = {source: (x**2).sum(1) for source, x in chosen.items()}
    return {
        s: (lengths[s][:MOST_CLASSES, None] + lengths[s] - 2 * x[:MOST_CLASSES] @ x.T).clip(0)
        for s, x in chosen.items()
    }


def forecast(folds: Sequence[Episode], weights: Weights, scorer: Scorer, new: Int[np.ndarray, " K"]) -> Forecast:
    """For the classes `new` of `scorer`, among themselves."""
    held = [np.flatnonzero(~fold.trained) for fold in folds]
    slopes, confusions = _measure(folds, held, weights)

    def margins(scorer: Scorer, classes: Int[np.ndarray, " K"]) -> Float[np.ndarray, "k K"]:
        """The root of the lead that a class's own photos are expected to give it over each other class."""
        groups, total = scorer.groups[classes], np.zeros((len(classes[:MOST_CLASSES]), len(classes)))
        for source, apart in distances(scorer, weights, classes).items():
            total += slopes.get(source, 0) * apart * (groups @ weights[source])[:MOST_CLASSES, None]
        return np.sqrt(total.clip(0))

    known = [margins(fold.scorer, classes) for fold, classes in zip(folds, held, strict=True)]

    return _extrapolate(known, confusions, margins(scorer, new), new)


def _extrapolate(
    known: Sequence[np.ndarray], confusions: Sequence[np.ndarray], margins: Float[np.ndarray, "k K"], new: np.ndarray
) -> Forecast:
    from scipy.optimize import minimize

    def loss(line: np.ndarray) -> float:
        # A class's errors go together, so all its photos count as a few.
        fit = sum(
            (3 * rates * np.log(_chances(line[0] - line[1] * m) + 1e-3)).sum()
            for m, rates in zip(known, confusions, strict=True)
        )
        return float((((line - PRIOR) / PRIOR_SPREAD) ** 2).sum() / 2 - fit)

    line = minimize(loss, PRIOR, method="Nelder-Mead").x
    chances = _chances(line[0] - line[1] * margins)
    middle = np.arcsin(np.sqrt(chances.diagonal().mean()))
    doubt = np.linalg.norm(DOUBT / np.sqrt([1, len(new), sum(map(len, known))])) * (len(new) > 1)
    middle, low, high = (100 * np.sin((middle + np.array([0, -doubt, doubt])).clip(0, np.pi / 2)) ** 2).tolist()
    both = np.triu(chances[:, : len(chances)] + chances[:, : len(chances)].T, 1) / 2
    worst = zip(*np.unravel_index(np.argsort(-both, None)[:5], both.shape), strict=True)
    return Forecast(middle, low, high, [(new[a], new[b], float(both[a, b])) for a, b in worst if both[a, b] >= 0.05])


def _chances(log_odds: Float[np.ndarray, "k K"]) -> Float[np.ndarray, "k K"]:
    """Where each class's photos go."""
    odds = np.exp(log_odds.clip(max=1))
    np.fill_diagonal(odds, 1)
    return odds / odds.sum(1, keepdims=True)


def _measure(
    folds: Sequence[Episode], held: Sequence[np.ndarray], weights: Weights
) -> tuple[dict[str, float], list[Float[np.ndarray, "k K"]]]:
    """Each source's lead per unit of distance, and each fold's rates of confusion among its held-out classes."""
    sums: dict[str, np.ndarray] = {}
    confusions = []
    for fold, classes in zip(folds, held, strict=True):
        mean = (fold.labels == classes[:MOST_CLASSES, None]).astype(np.float32)
        mean /= mean.sum(1, keepdims=True).clip(1)
        for source, apart in distances(fold.scorer, weights, classes).items():
            scores = mean @ fold.sources[source][:, classes]
            sums[source] = sums.get(source, 0) + np.array([(scores.diagonal()[:, None] - scores).sum(), apart.sum()])
        confusions.append(mean @ (fold.scores(weights)[:, classes].argmax(1)[:, None] == np.arange(len(classes))))
    return {source: max(lead, 0) / max(apart, 1e-9) for source, (lead, apart) in sums.items()}, confusions
