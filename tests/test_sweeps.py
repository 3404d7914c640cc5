import csv
import json
import logging
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from conftest import ROOT, assert_same_model, flags, losses, sigterm, train
from safetensors.numpy import load_file

import transzero_jax as tz
from transzero_jax.runs.folder import RunFolder
from transzero_jax.sweeps.plan import read_plan
from transzero_jax.training.dispatch import Dispatcher

pytestmark = pytest.mark.usefixtures("no_report")
GRID = '[{"train.learning_rate": r, "loss.ar": w} for r in (0.02, 0.002) for w in (0.0, 0.1, 0.3, 1.0)]'


def write(folder, trials, config="cub:best", seeds=(0, 1)):
    (folder / "sweep.py").write_text(f"CONFIG = {config!r}\nSEEDS = {seeds}\nTRIALS = {trials}\n")
    return folder / "sweep.py"


def assert_same_run(a, b):
    for ours, theirs in zip(RunFolder(a).records(), RunFolder(b).records(), strict=True):
        assert losses(ours) == pytest.approx(losses(theirs), rel=1e-4)
    weights, expected = (load_file(run / "model/weights.safetensors") for run in (a, b))
    for name in weights:
        np.testing.assert_allclose(weights[name], expected[name], atol=1e-3)


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or original(*arguments))
    return calls


def test_sixteen_trials_share_one_compilation_and_one_pass(run, settings, tmp_path, monkeypatch, caplog):
    loaded = count_calls(monkeypatch, Dispatcher, "advance")
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        summary = tz.sweep(write(tmp_path, GRID), tmp_path / "out", overrides=settings)
    assert sum(record.getMessage().startswith("Compiling jit(_several") for record in caplog.records) == 2  # stages
    assert len(loaded) <= 6 * (2 + 4)  # the steps of one run
    assert_same_run(tmp_path / "out/train.learning_rate=0.02_loss.ar=0.1-seed0", run)
    train("cub:best", settings, tmp_path / "alone", train__learning_rate=0.002, loss__ar=0.3, seed=1)
    assert_same_run(tmp_path / "out/train.learning_rate=0.002_loss.ar=0.3-seed1", tmp_path / "alone")

    rows = list(csv.DictReader((tmp_path / "out/summary.csv").open(encoding="utf-8-sig")))
    ranks = [float(row["validation.AUSUC"]) for row in rows]
    assert len(rows) == 8 and ranks == sorted(ranks, reverse=True) and (tmp_path / "out/summary.png").exists()
    runs = tmp_path.glob(f"out/{rows[0]['trial'].replace(' ', '_')}-seed?/results.json")
    scores = [json.loads(path.read_text())["H"] for path in runs]
    assert (summary.rows[0]["H"], summary.rows[0]["H std"]) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))


def test_alpha_needs_no_retraining(settings, tmp_path, monkeypatch):
    settings, loads = (
        settings | {"train.epochs": 3, "model.encoder_layers": 0},
        count_calls(monkeypatch, Dispatcher, "load"),
    )
    tz.sweep(write(tmp_path, '{"a": {"model.alpha": 0.0}, "b": {}}', "cub", 0), tmp_path / "out", overrides=settings)
    assert {len(states) for _, states, *_ in loads} == {1}
    train("cub", settings, tmp_path / "alone", model__alpha=0)
    assert_same_model(tmp_path / "out/a-seed0", tmp_path / "alone")
    assert RunFolder(tmp_path / "out/b-seed0").records() != RunFolder(tmp_path / "alone").records()


def test_a_sweep_on_four_devices_outlives_failed_trials(run, settings, tmp_path):
    trials = '{"good": {}, "=wild": {"train.learning_rate": 1e30}, "lost": {"data.root": "/no/such/folder"}}'
    command = [sys.executable, "-c", "from transzero_jax.cli import main; exit(main())", "sweep"]
    done = subprocess.run(
        [*command, write(tmp_path, trials), f"--workdir={tmp_path / 'out'}", *flags(settings)],
        cwd=ROOT,
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "2 of 2" in done.stdout.splitlines()[1]
    assert "=wild-seed1: The loss term" in done.stderr and "lost-seed0: /no/such/folder is not" in done.stderr
    assert "'=wild" in (tmp_path / "out/summary.csv").read_text()
    assert_same_run(tmp_path / "out/good-seed0", run)


def test_shards_divide_a_sweep_that_then_resumes(run, settings, tmp_path, monkeypatch):
    """The first shard is stopped, so the whole sweep meets trials that stand at different steps."""
    file, advance = write(tmp_path, '{"a": {}, "b": {"loss.ar": 2.0}}'), Dispatcher.advance
    for name, value in {"ID": "1", "MIN": "1", "COUNT": "2"}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", value)
    with monkeypatch.context() as patch, pytest.raises(tz.Preempted):
        patch.setattr(Dispatcher, "advance", lambda *a: sigterm() or advance(*a))
        tz.sweep(file, tmp_path / "out", overrides=settings, callbacks=[tz.SaveOnSigterm()])
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a-seed0", "a-seed1"]
    assert [row["seeds"] for row in tz.sweep(file, tmp_path / "out", None, settings, "0/1").rows] == ["2 of 2"] * 2
    assert_same_run(tmp_path / "out/a-seed0", run)


@pytest.mark.parametrize(
    ("trials", "message"),
    [
        ('[{}, {"loss.rr": 1}]', "trial 'loss.rr=1': The config has no key 'loss.rr'"),
        ("[]", "has no TRIALS"),
        ("[{]", "SyntaxError"),
        ('{"a b": {}, "A/b": {}}', "would share a folder"),
    ],
)
def test_a_faulty_file_runs_nothing(refused, settings, tmp_path, trials, message):
    assert message in refused("sweep", write(tmp_path, trials), f"--workdir={tmp_path / 'out'}", *flags(settings))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("file", sorted(ROOT.glob("experiments/paper/[!_]*.py")), ids=lambda path: path.stem)
def test_the_papers_sweeps_are_sound(file):
    for config in [None] if "imagenet" in file.stem else ["cub", "sun"]:
        plan = read_plan(file, ROOT / "unused", config, {})
        assert plan.published.keys() <= plan.trials.keys()
        assert all(len(figures) == len(plan.columns) for figures in plan.published.values())
