"""acc, U, S, H and AUSUC, from means of per-class accuracies."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int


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
    """Photos with their uncalibrated scores. A calibration is added to unseen classes and taken from seen ones."""

    scores: Float[np.ndarray, "N C"]
    labels: Int[np.ndarray, " N"]
    seen: Bool[np.ndarray, " C"]

    @functools.cached_property
    def _rivals(self) -> tuple[Int[np.ndarray, " N"], Int[np.ndarray, " N"], Float[np.ndarray, " N"]]:
        """Each photo's best seen and best unseen class, and the calibration past which the unseen one wins."""
        sides = [np.where(side, self.scores, -np.inf) for side in (self.seen, ~self.seen)]
        return sides[0].argmax(1), sides[1].argmax(1), (sides[0].max(1).astype(float) - sides[1].max(1)) / 2

    @functools.cached_property
    def weights(self) -> Float[np.ndarray, " N"]:
        """Each photo's share of U or of S, such that every class with photos counts equally."""
        counts, is_seen = np.bincount(self.labels, minlength=len(self.seen)), self.seen[self.labels]
        classes = np.where(is_seen, (counts[self.seen] > 0).sum(), (counts[~self.seen] > 0).sum())
        return 1 / (counts[self.labels] * classes)

    def predictions(self, calibration: float) -> Int[np.ndarray, " N"]:
        """Eq. 33."""
        seen, unseen, margins = self._rivals
        return np.where(calibration > margins, unseen, seen)

    @functools.cached_property
    def curve(self) -> Curve:
        """The exact seen-unseen curve, in percent, from one sort."""
        *winners, margins = self._rivals
        edges, flips_at = np.unique(margins, return_inverse=True)
        lost, won = (
            np.append(0, np.bincount(flips_at, 100 * self.weights * (winner == self.labels)).cumsum())
            for winner in winners
        )
        return Curve(edges, won, lost[-1] - lost)

    def metrics(self, calibration: float) -> dict[str, float]:
        curve = self.curve
        at = np.searchsorted(curve.edges, calibration)
        metrics = {
            "acc": curve.unseen[-1],
            "U": curve.unseen[at],
            "S": curve.seen[at],
            "H": curve.harmonic[at],
            "AUSUC": np.trapezoid(curve.seen, curve.unseen) / 100,
        }
        return {name: round(float(value), 8) for name, value in metrics.items()}  # so that equals compare equal
