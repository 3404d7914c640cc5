"""The blend's mathematics, on vectors drawn from a world whose truth is known."""

import dataclasses
import functools

import numpy as np
import pytest
from scipy.special import softmax

from transzero_jax.blend import Blend, Classes, Photos, sources
from transzero_jax.blend.forecast import forecast
from transzero_jax.blend.learning import learn, suspects
from transzero_jax.blend.scorer import Scorer
from transzero_jax.blend.sources import solve, unit
from transzero_jax.blend.weights import Episode
from transzero_jax.evaluation.calibration import fit_temperature
from transzero_jax.evaluation.metrics import Scored

CLASSES, TRAINED, WIDTH = 52, 40, 96
NEW = np.arange(TRAINED, CLASSES)
rng = np.random.default_rng(0)
ROWS = (rng.random((CLASSES, 9)) < 0.5).astype(np.float32)  # the last attribute has no effect on a photo
COMMON, GAP = unit(rng.normal(size=(2, WIDTH)))
LOOKS = unit(unit((ROWS[:, :8] - 0.5) @ rng.normal(size=(8, WIDTH))) + 0.5 * unit(rng.normal(size=(CLASSES, WIDTH))))
NAMES = unit(LOOKS + 0.5 * unit(rng.normal(size=LOOKS.shape)) + 3 * GAP)
NONSENSE, CODES = np.split(unit(0.3 * unit(rng.normal(size=(8 + CLASSES, WIDTH))) + 3 * GAP), [8])


def photos(labels, seed, common=COMMON):
    """The view "vision" shows nothing."""
    noise = np.random.default_rng(seed).normal(size=(2, len(labels), WIDTH)).astype(np.float32)
    return Photos({"vision": noise[0], "language": np.float32(common + LOOKS[labels] + 0.2 * noise[1])})


LABELS = np.arange(TRAINED).repeat(12)
TRAIN, TEST_LABELS = photos(LABELS, 1), NEW.repeat(40)
TEST = photos(TEST_LABELS, 2)


def fit(rows=ROWS, names=NAMES, labels=LABELS):
    names = names.astype(np.float32)
    classes = Classes.described(rows, rows > -1, names, 0 * names, np.zeros(CLASSES, bool), like=TRAIN.pooled)

    def scorer(chosen, count):
        solved = solve(TRAIN.take(chosen).pooled, labels[chosen], classes.take(slice(count)), np.zeros((0, WIDTH)))
        return Scorer(*solved, NONSENSE)

    tests = [(labels % 4 == i) | (np.arange(len(labels)) % 6 == 0) for i in range(4)]
    folds = [Episode(scorer(~test, TRAINED), TRAIN.take(test), labels[test]) for test in tests]
    return learn(folds, scorer(slice(None), CLASSES), True)


default = functools.cache(fit)


def hits(blend):
    return NEW[blend.scores(TEST)[:, NEW].argmax(1)] == TEST_LABELS


def test_it_beats_names_alone_and_attributes_alone():
    by_names = NEW[(TEST.pooled["language"] @ NAMES[NEW].T).argmax(1)] == TEST_LABELS
    without = hits(fit(names=0 * NAMES)[0]).mean()
    assert hits(default()[0]).mean() > max(by_names.mean(), without)
    assert hits(fit(names=CODES)[0]).mean() == pytest.approx(without, abs=0.02)
    assert hits(fit(rows=np.roll(ROWS, 7, 0))[0]).mean() > by_names.mean() - 0.02


def test_a_backbone_that_shows_nothing_is_left_out():
    assert default()[0].views == ["language"]


def test_one_coded_name_does_not_sink_its_class():
    blend, plain = default()[0], fit(names=0 * NAMES)[0]
    for c in NEW[:4]:
        names = np.where(np.arange(CLASSES)[:, None] == c, CODES, NAMES).astype(np.float32)
        coded = blend.with_classes(blend.classes._replace(names=names, coded=np.arange(CLASSES) == c))
        assert np.flatnonzero(coded.scorer.trust < 0.5).tolist() == [c]
        assert hits(coded)[c == TEST_LABELS].mean() > hits(plain)[c == TEST_LABELS].mean() - 0.1


def test_a_trained_class_is_expected_from_the_others_alone():
    solved, classes = default()[0].scorer.solved, default()[0].classes
    profiles, others = solved.profile(solved.attributes), np.arange(1, TRAINED)
    kernel = np.exp(sources.SHARPNESS * (profiles @ profiles.T - 1))
    ridge = np.linalg.inv(solved.inverse) - kernel
    by_hand = np.linalg.solve((kernel + ridge)[np.ix_(others, others)], kernel[0, others])
    np.testing.assert_allclose(solved.expected(classes)[0], [0, *by_hand], atol=1e-3)


def test_a_new_class_that_copies_a_trained_row_has_less_room_than_that_class():
    """Its predicted vector lies near that class's photos. The class itself is compared only with the others."""
    scorer = default()[0].scorer
    rows = np.vstack([ROWS[:TRAINED], ROWS[: len(NEW)]])
    room = dataclasses.replace(scorer, classes=scorer.classes._replace(attributes=rows)).biases["room:language"]
    assert room[NEW].mean() < room[: len(NEW)].mean() - 0.02
    assert room[:TRAINED].mean() == pytest.approx(0, abs=1e-3)


def test_photos_help_their_classes_and_leave_other_scores_alone():
    blend = fit(names=0 * NAMES)[0]

    def given(labels):
        return blend.with_classes(blend.classes.with_photos(photos(labels, 3).pooled, labels))

    accuracies = [hits(given(NEW.repeat(count))).mean() for count in (0, 2, 5)]
    assert accuracies == sorted(accuracies) and accuracies[2] > accuracies[0] + 0.03
    some = given(NEW[-4:].repeat(2))
    assert hits(some).mean() >= accuracies[0]
    np.testing.assert_array_equal(some.scores(TEST)[:, :-4], blend.scores(TEST)[:, :-4])
    np.testing.assert_allclose(
        some.classes.means["language"][-1],
        unit(photos(NEW[-4:].repeat(2), 3).pooled["language"][-2:]).mean(0),
        atol=1e-6,
    )


def test_fits_keeps_rightful_photos_and_turns_away_others():
    blend, labels = default()[0], TEST_LABELS
    rightful, other = photos(labels, 4), Photos({"language": np.random.default_rng(0).normal(size=(200, WIDTH))})
    assert 0.9 < blend.fits(rightful, blend.scores(rightful)).mean() < 0.995
    assert blend.fits(other, blend.scores(other)).mean() < 0.05
    trained = photos(LABELS, 5)
    assert 0.9 < blend.fits(trained, blend.scores(trained)).mean() < 0.995


def test_attributes_are_calibrated_and_an_invisible_one_is_known():
    blend = default()[0]
    chances, truth = blend.traits.probabilities(blend.scorer.solved, TEST), ROWS[TEST_LABELS]
    assert blend.traits.visible.tolist() == [True] * 8 + [False]
    assert ((chances - truth) ** 2).mean() < 0.75 * 0.25
    assert truth[chances > 0.75].mean() == pytest.approx(chances[chances > 0.75].mean(), abs=0.08)


def test_the_forecast_holds_and_names_twins():
    blend, folds = fit(names=0 * NAMES)
    expected = forecast(folds, blend.weights, blend.scorer, NEW)
    assert expected.low < expected.acc < expected.high and abs(expected.acc - 100 * hits(blend).mean()) < 10
    rows = ROWS.copy()
    rows[NEW[-4:]] = rows[NEW[0]]
    twins = dataclasses.replace(blend.scorer, classes=blend.classes._replace(attributes=rows))
    worse = forecast(folds, blend.weights, twins, NEW)
    assert worse.acc < expected.acc - 10 and all((rows[a] == rows[b]).all() for a, b, _ in worse.pairs)


def test_mislabelled_photos_are_found():
    wrong, labels = np.arange(5, len(LABELS), 40), LABELS.copy()
    labels[wrong] = (labels[wrong] + 9) % TRAINED
    blend, (fold, *_) = fit(labels=labels)
    scores = fold.scores(blend.weights)
    temperature = fit_temperature(scores, Scored.of(scores, fold.labels, fold.trained), 0)
    found = {photo: guess for photo, guess, _ in suspects(blend, TRAIN, labels, temperature)}
    assert sum(found.get(photo) == LABELS[photo] for photo in wrong) >= len(wrong) / 3
    assert len(found.keys() - set(wrong)) <= 0.015 * len(LABELS)


def test_the_shares_add_up_and_are_stored():
    blend = default()[0]
    scores = Blend.restore(blend.stored()).scores(TEST)
    np.testing.assert_allclose(sum(blend.shares(TEST).values()), scores, atol=1e-5)
    chances = softmax(scores[:, NEW], 1)
    assert chances.max(1).mean() == pytest.approx(hits(blend).mean(), abs=0.06)
