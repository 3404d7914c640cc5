"""Runs that earlier releases stored. Each zip holds one, with its data, its backbone and what it predicted.

A new format adds a zip. None is ever made again.
"""

import json
import shutil
from pathlib import Path

import pytest

import transzero_jax as tz
from transzero_jax.training.run_folder import RunFolder


@pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("stored/*.zip")), ids=lambda path: path.stem)
def test_a_stored_run_opens_whole_and_goes_on(stored, tmp_path, monkeypatch):
    shutil.unpack_archive(stored, tmp_path)
    monkeypatch.chdir(tmp_path)
    predictions = tz.load("run").predict("data/CUB/CUB_200_2011/images/class k", top_k=12)
    for ours, theirs in zip(predictions, json.loads(Path("predictions.json").read_text()), strict=True):
        assert dict(ours.top) == pytest.approx(theirs, abs=0.01)

    config, records = RunFolder("run").config(), RunFolder("run").records()
    assert tz.train_and_evaluate(config, "run")["acc"] == tz.evaluate("run")["acc"] and Path("run/report.html").exists()
    config.train.epochs += 1
    tz.train_and_evaluate(config, "run")
    assert RunFolder("run").records()[:2] == records[:2] and not any(tmp_path.glob("run/checkpoints/damaged-*"))
