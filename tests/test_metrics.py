import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from transzero_jax.evaluation.calibration import fit_calibration, fit_temperature
from transzero_jax.evaluation.metrics import Scored

SEEN = np.arange(7) < 4


def random_scores(seed, count=40):
    rng = np.random.default_rng(seed)
    labels = np.append(rng.choice([0, 1, 2, 4, 6], count), [0, 4])  # two classes have no photos
    scores = rng.normal(size=(count + 2, 7)) + 1.5 * np.eye(7)[labels]
    return scores, Scored.of(scores, labels, SEEN)


def brute_force(scores, scored, calibration):
    right = (scores + np.where(SEEN, -calibration, calibration)).argmax(1) == scored.labels
    by_class = {c: 100 * right[scored.labels == c].mean() for c in set(scored.labels)}
    return [np.mean([value for c, value in by_class.items() if SEEN[c] == side]) for side in (False, True)]


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.integers(0, 10**6), st.floats(-3, 3))
def test_metrics_equal_brute_force(seed, calibration):
    scores, scored = random_scores(seed)
    (u, s), metrics = brute_force(scores, scored, calibration), scored.metrics(calibration)
    expected = {"U": u, "S": s, "H": 2 * u * s / (u + s or 1), "acc": brute_force(scores, scored, 1e3)[0]}
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    biased = scores + np.where(SEEN, -calibration, calibration)
    np.testing.assert_array_equal(scored.predictions(calibration), biased.argmax(1))
    order, unseen = np.argsort(-scores[:, 4:]) + 4, scored.labels >= 4
    hits = {str(k): 100 * (order[:, :k] == scored.labels[:, None]).any(1)[unseen].mean() for k in (1, 2, 5, 10, 20)}
    assert scored.hits() == pytest.approx(hits)
    halves = [Scored.of(scores[part], scored.labels[part], SEEN) for part in (slice(9), slice(9, None))]
    assert Scored.join(halves).metrics(calibration) == metrics


def test_ausuc_equals_a_fine_sweep():
    scores, scored = random_scores(1)
    u, s = np.transpose([brute_force(scores, scored, c) for c in np.linspace(-4, 4, 4000)])
    assert scored.metrics(0)["AUSUC"] == pytest.approx(np.trapezoid(s, u) / 100, abs=0.1)


def test_calibration_undoes_a_bias():
    scores, fair = random_scores(0, 4000)
    biased = Scored.of(scores + 6 * SEEN, fair.labels, SEEN)
    calibration = fit_calibration(biased)
    assert calibration == pytest.approx(fit_calibration(fair) + 3)
    assert biased.metrics(calibration)["H"] > biased.curve.harmonic.max() - 1


def test_temperature_recovers_the_true_one():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(6000, 8))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(5 * logits, Scored.of(5 * logits, labels, np.arange(8) < 4), 0) == pytest.approx(5, rel=0.05)


def test_a_few_right_answers_do_not_imply_certainty():
    temperature = fit_temperature(np.eye(4), Scored.of(np.eye(4), np.arange(4), np.arange(4) < 2), 0)
    assert 0.7 < 1 / (1 + 3 * np.exp(-1 / temperature)) < 0.95
