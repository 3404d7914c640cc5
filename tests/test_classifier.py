import dataclasses

import jax
import numpy as np
import pytest
from conftest import COLOURS, MIXTURES, NAMES, write_photo
from PIL import Image

import transzero_jax as tz
from transzero_jax.data.tables.table import ClassTable
from transzero_jax.evaluation.stored import load_scores
from transzero_jax.nn import Features


@pytest.fixture(scope="module")
def model(run):
    return tz.load(run)


def test_predictions_are_those_that_the_run_scored(model, run, benchmark):
    scored, photos, _, calibration = load_scores(run / "scores.safetensors")
    paths = [benchmark / f"CUB/CUB_200_2011/images/{NAMES[i // 6]}/{i % 6}.png" for i in photos]
    assert [p.label for p in model.predict(paths)] == [NAMES[c] for c in scored.predictions(calibration)]


def test_paths_pictures_and_arrays_agree(model, tmp_path):
    path = write_photo(tmp_path / "a.png", MIXTURES[10], 0)
    array = np.asarray(Image.open(path))
    forms = [path, str(path), tmp_path, Image.open(path), array, array[None], array / 255, jax.numpy.asarray(array)]
    assert len({model.predict(form)[0].top for form in forms}) == 1
    assert model.predict([]) == []


def test_no_count_of_photos_compiles_anew(model):
    images = np.random.default_rng(0).integers(0, 255, (9, 16, 16, 3), np.uint8)
    model.predict(images[:1])
    with jax.no_tracing():
        assert [len(model.predict(images[:count])) for count in (2, 3, 9)] == [2, 3, 9]


def test_an_unreadable_photo_keeps_its_place(model, tmp_path):
    good = write_photo(tmp_path / "a.png", MIXTURES[0], 0)
    bad, labelled = model.predict([tmp_path / "<b>.png", good])
    assert bad.label is None and "<b>.png cannot be read" in bad.error and labelled.label
    assert "<b>" not in model.predict([tmp_path / "<b>.png", good])._repr_html_()
    with pytest.raises(tz.InputError, match="cannot be read"):
        model.predict(tmp_path / "absent.png")


def test_the_models_own_table_in_another_order_changes_nothing(model, tmp_path):
    """So seen classes are recognised by name, and keep their calibration."""
    photo, model = write_photo(tmp_path / "a.png", [0.9, 0.8, 0], 0), dataclasses.replace(model, calibration=2.0)
    table = ClassTable(tuple(NAMES[::-1]), COLOURS[::-1], 100 * MIXTURES[::-1, ::-1])
    assert dict(model.predict(photo, table)[0].top) == pytest.approx(dict(model.predict(photo)[0].top), abs=1e-4)


def test_explain_names_the_attribute_that_differs(model, tmp_path):
    classes = {"yellow": {"red": 1, "green": 1, "blue": 0.1}, "red": {"red": 1, "green": 0, "blue": 0.1}}
    photo = write_photo(tmp_path / "a.png", [1, 1, 0], 0)
    explanation = model.explain(photo, classes)
    (reason,) = explanation.reasons
    (_, first), (_, second) = model.predict(photo, classes)[0].top
    assert explanation.label == "yellow" and (reason.attribute, reason.winner, reason.runner_up) == ("green", 1, 0)
    assert reason.lead == pytest.approx(np.log(first / second) * model.temperature, rel=1e-3)
    assert all(found.attention.sum() == pytest.approx(1) for found in explanation.attributes)
    assert explanation._repr_png_().startswith(b"\x89PNG")


def test_the_module_is_pure_enough_for_pmap(model):
    regions = np.random.default_rng(0).random((1, 2, 4, 4, 8), np.float32)
    mapped = jax.pmap(model.model.apply, in_axes=(None, 0, None))
    scores = mapped(model.variables, Features(regions, regions.mean((2, 3))), model.table.matrix).scores[0]
    np.testing.assert_allclose(model.calibrated(scores), model.score_features(regions[0]), atol=1e-4)
