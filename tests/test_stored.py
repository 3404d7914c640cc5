"""What earlier releases stored. Each zip holds runs, with their data, their backbone and what they predicted.

A new format adds a zip. None is ever made again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import losses

import transzero_jax as tz
from transzero_jax.config.defaults import as_config
from transzero_jax.runs.folder import RunFolder

PHOTOS = "data/CUB/CUB_200_2011/images/class k"
KINDS = [
    *("transzero_pp", "transzero", "equations", "best", "eszsl", "vit_zsl", "f_vaegan", "tf_vaegan"),
    *("class_vectors", "standardized", "fit"),
]


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: shutil.unpack_archive(Path(__file__).parent / f"stored/{name}.zip", tmp_path)


def assert_predicts(folder, recorded, tolerance):
    for ours, theirs in zip(tz.load(folder).predict(PHOTOS, top_k=12), recorded, strict=True):
        assert ours.label == next(iter(theirs)) and dict(ours.top) == pytest.approx(theirs, abs=tolerance)


@pytest.mark.slow
def test_a_run_of_the_first_release_opens_whole_and_goes_on(unpack):
    unpack("format-1")
    assert_predicts("run", json.loads(Path("predictions.json").read_text()), 0.01)
    config, records = as_config(RunFolder("run").settings()), RunFolder("run").records()
    assert tz.train_and_evaluate(config, "run")["acc"] == tz.evaluate("run")["acc"] and Path("run/report.html").exists()
    config.train.epochs += 1
    tz.train_and_evaluate(config, "run", report=False)
    assert RunFolder("run").records()[:2] == records[:2] and not any(Path().glob("run/checkpoints/damaged-*"))


@pytest.mark.parametrize(
    "kind", [kind if kind == "best" else pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS]
)
def test_runs_and_exports_of_each_kind_give_the_same_labels(unpack, kind):
    unpack("format-1-kinds")
    for folder in ("run", "export"):
        assert_predicts(f"{kind}/{folder}", json.loads(Path(kind, "recorded.json").read_text())["predictions"], 2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "eszsl"])
def test_a_half_finished_run_ends_as_it_would_have(unpack, kind):
    unpack("format-1-kinds")
    recorded, half = json.loads(Path(kind, "recorded.json").read_text()), RunFolder(f"{kind}/half")
    before = half.records() if (half.path / "metrics.jsonl").exists() else []
    if kind == "fit":
        tz.fit("photos", "classes.csv", half.path, recorded["overrides"], report=False)
    elif kind == "standardized":  # TransZero++ with one of the switches that only `best` has now
        tz.train_and_evaluate(as_config(half.settings()), half.path, report=False)
    else:
        tz.train_and_evaluate(tz.load_config(recorded["config"], recorded["overrides"]), half.path, report=False)
    ours, theirs = half.records(), RunFolder(f"{kind}/run").records()
    assert ours[: len(before)] == before and not any(half.path.glob("checkpoints/damaged-*"))
    # Dropout's masks, and the first weights of a stage that had not begun, are drawn anew.
    tolerance = 0.5 if kind in ("transzero_pp", "transzero", "equations", "standardized") else 1e-3
    resumed = [(a, b) for a, b in zip(ours, theirs, strict=False) if a["stage"] == theirs[len(before)]["stage"]]
    assert len(resumed) > 1 and np.isfinite(half.results()["H"])
    for a, b in resumed:
        assert losses(a)["loss/total"] == pytest.approx(losses(b)["loss/total"], rel=tolerance)
