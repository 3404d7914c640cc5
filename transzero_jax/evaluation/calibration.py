"""The two numbers that are fitted on validation photos: the calibration and the temperature."""

import numpy as np
from jaxtyping import Float

from transzero_jax.evaluation.metrics import Scored


def fit_calibration(scored: Scored) -> float:
    """The centre of the range where H is near its best, which carries over better than the noisy peak."""
    curve = scored.curve
    if len(curve.edges) == 1:
        return float(curve.edges[0])
    harmonic, middles = curve.harmonic[1:-1], (curve.edges[1:] + curve.edges[:-1]) / 2
    return float(np.average(middles, weights=np.diff(curve.edges) * np.exp(harmonic - harmonic.max())))


def fit_temperature(scores: Float[np.ndarray, "N C"], scored: Scored, calibration: float) -> float:
    """The temperature of least log loss, with seen and unseen classes weighted equally.

    The targets are smoothed as in Platt's method, so that a few photos, all right, do not imply certainty.
    """
    from scipy.optimize import minimize_scalar

    logits = scores + np.where(scored.seen, -calibration, calibration).astype(np.float32)
    logits -= logits.max(1, keepdims=True)
    doubt = 1 / (len(logits) + 2)
    target = (1 - doubt) * logits[np.arange(len(logits)), scored.labels] + doubt * logits.mean(1)

    def loss(log_temperature: float) -> float:
        scale = np.float32(np.exp(-log_temperature))
        return float(scored.weights @ (np.log(np.exp(scale * logits).sum(1)) - scale * target))

    return float(np.exp(minimize_scalar(loss, bounds=(-10, 10), options={"xatol": 1e-3}).x))
