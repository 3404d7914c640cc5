"""acc, U, S, H and AUSUC, from means of per-class accuracies; and Hit@k, a mean over photos."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from transzero_jax.errors import InputError

NOT_FINITE = (
    "The model gives scores that are not finite. Check its weights and the class attributes, or train it again."
)


def photo_weights(labels: Int[np.ndarray, " N"], seen: Bool[np.ndarray, " C"]) -> Float[np.ndarray, " N"]:
    """Each photo's share of U or of S, such that every class with photos counts equally."""
    counts = np.bincount(labels, minlength=len(seen))
    return 1 / (counts[labels] * np.where(seen[labels], (counts[seen] > 0).sum(), (counts[~seen] > 0).sum()))


class Curve(NamedTuple):
    """U and S at every calibration. Point `i` holds between `edges[i - 1]` and `edges[i]`."""

    edges: Float[np.ndarray, " K"]
    unseen: Float[np.ndarray, " K+1"]
    seen: Float[np.ndarray, " K+1"]

    @property
    def harmonic(self) -> Float[np.ndarray, " K+1"]:
        return 2 * self.unseen * self.seen / np.maximum(self.unseen + self.seen, 1e-12)


@dataclasses.dataclass(frozen=True)
class Scored:
    """All that the metrics need of each photo's scores, in a few numbers, however many classes there are.

    A calibration is added to unseen classes and taken from seen ones. Past a photo's `margins`, its best
    unseen class beats its best seen one. `ranks` counts the unseen classes that are ahead of the true one.
    """

    seen: Bool[np.ndarray, " C"]
    labels: Int[np.ndarray, " N"]
    best_seen: Int[np.ndarray, " N"]
    best_unseen: Int[np.ndarray, " N"]
    margins: Float[np.ndarray, " N"]
    ranks: Int[np.ndarray, " N"]

    @classmethod
    def of(
        cls, scores: Float[np.ndarray, "N C"], labels: Int[np.ndarray, " N"], seen: Bool[np.ndarray, " C"]
    ) -> "Scored":
        old, new = (np.where(side, scores, -np.inf) for side in (seen, ~seen))
        own = np.take_along_axis(scores, labels[:, None], 1)
        ahead = (new > own) | (new == own) & (np.arange(len(seen)) < labels[:, None])
        with np.errstate(invalid="ignore"):
            margins = np.where(np.isfinite(scores).all(1), (old.max(1).astype(float) - new.max(1)) / 2, np.nan)
        return cls(seen, labels, old.argmax(1), new.argmax(1), margins, ahead.sum(1))

    def _check(self) -> None:
        """Not made in `of`, so that in a sweep's shared pass the fault is one trial's alone."""
        if np.isnan(self.margins).any():
            raise InputError(NOT_FINITE)

    @classmethod
    def join(cls, parts: Sequence["Scored"]) -> "Scored":
        columns = ([getattr(part, field.name) for part in parts] for field in dataclasses.fields(cls)[1:])
        return cls(parts[0].seen, *map(np.concatenate, columns))

    @functools.cached_property
    def weights(self) -> Float[np.ndarray, " N"]:
        return photo_weights(self.labels, self.seen)

    def predictions(self, calibration: float) -> Int[np.ndarray, " N"]:
        """Eq. 33."""
        return np.where(calibration > self.margins, self.best_unseen, self.best_seen)

    @functools.cached_property
    def curve(self) -> Curve:
        """The exact seen-unseen curve, in percent, from one sort."""
        return self._curve(self.weights)

    @functools.cached_property
    def _flips(self) -> tuple[Float[np.ndarray, " K"], Int[np.ndarray, " N"]]:
        self._check()
        return np.unique(self.margins, return_inverse=True)

    def _curve(self, weights: Float[np.ndarray, " N"]) -> Curve:
        edges, flips_at = self._flips
        lost, won = (
            np.append(0, np.bincount(flips_at, 100 * weights * (winner == self.labels)).cumsum())
            for winner in (self.best_seen, self.best_unseen)
        )
        return Curve(edges, won, lost[-1] - lost)

    def resampled(self, rng: np.random.Generator) -> Curve:
        """The curve of one draw of Rubin's Bayesian bootstrap, over the seen photos and over the unseen ones."""
        weights, side = self.weights * rng.exponential(size=len(self.labels)), self.seen[self.labels].astype(int)
        return self._curve(weights / np.bincount(side, weights)[side])

    def metrics(self, calibration: float, curve: Curve | None = None) -> dict[str, Any]:
        """Those that need seen photos, or unseen ones, are None without them."""
        curve, seen = curve or self.curve, self.seen[self.labels]
        at, old, new = np.searchsorted(curve.edges, calibration), seen.any(), not seen.all()
        metrics = {
            "acc": (curve.unseen[-1], new),
            "U": (curve.unseen[at], new),
            "S": (curve.seen[at], old),
            "H": (curve.harmonic[at], old and new),
            "AUSUC": (np.trapezoid(curve.seen, curve.unseen) / 100, old and new),
        }
        # Rounded, so that equals compare equal.
        return {name: round(float(value), 8) if defined else None for name, (value, defined) in metrics.items()}

    def hits(self) -> dict[str, float]:
        """Hit@k of the unseen photos, among the unseen classes."""
        self._check()
        ranks = self.ranks[~self.seen[self.labels]]
        return {str(k): 100 * float(np.mean(ranks < k)) for k in (1, 2, 5, 10, 20) if len(ranks)}

    def hit_rates(self) -> dict[str, Any]:
        """`hits`, and what they cover."""
        covered = {"photos": int((~self.seen[self.labels]).sum()), "classes": int((~self.seen).sum())}
        return {"hits": self.hits(), "hits_cover": covered}


def intervals(parts: Sequence[Scored], calibration: float, draws: int = 400) -> dict[str, list[float]]:
    """Each metric's 95% bootstrap interval, as a mean over `parts`. It covers other photos, not other classes."""
    rng = np.random.default_rng(0)
    found = [[part.metrics(calibration, part.resampled(rng)) for part in parts] for _ in range(draws)]
    means = {key: [[x[key] for x in draw] for draw in found] for key, value in found[0][0].items() if value is not None}
    return {key: np.percentile(np.mean(x, 1), [2.5, 97.5]).round(2).tolist() for key, x in means.items()}
