import csv
import json
import logging
import os
import re
import shutil
import subprocess
import sys
from unittest import mock

import jax
import numpy as np
import pytest
from conftest import ROOT, assert_same_model, flags, losses, sigterm, train
from safetensors.numpy import load_file

import transzero_jax as tz
from transzero_jax.config.settings import used
from transzero_jax.methods.eszsl import ESZSL
from transzero_jax.runs.folder import RunFolder
from transzero_jax.sweeps.plan import read_plan
from transzero_jax.training.dispatch import Dispatcher

pytestmark = pytest.mark.usefixtures("no_report")
GRID = '[{"train.learning_rate": r, "loss.ar": w} for r in (0.02, 0.002) for w in (0.0, 0.1, 0.3, 1.0)]'


def write(folder, trials, config="cub:best", seeds=(0, 1)):
    (folder / "sweep.py").write_text(f"CONFIG = {config!r}\nSEEDS = {seeds}\nTRIALS = {trials}\n")
    return folder / "sweep.py"


def frozen(settings):
    """Those that every method reads."""
    return {key: value for key, value in settings.items() if key.startswith(("data.", "backbone."))}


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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_a_failed_trial_keeps_its_traceback_until_it_succeeds(settings, tmp_path, monkeypatch):
    def out_of_memory(*_):
        raise MemoryError("no room")

    file, kept = write(tmp_path, '{"a": {}}', "cub:eszsl", 0), tmp_path / "out/a-seed0/error.txt"
    with monkeypatch.context() as patch:
        patch.setattr(ESZSL, "solve", out_of_memory)
        (error,) = tz.sweep(file, tmp_path / "out", overrides=frozen(settings)).errors
    assert "MemoryError: no room" in error and str(kept) in error
    assert kept.read_text().startswith("Traceback") and "in out_of_memory" in kept.read_text()
    assert not tz.sweep(file, tmp_path / "out", overrides=frozen(settings)).errors and not kept.exists()


@pytest.mark.parametrize("name", ["summary.csv", "summary.png", "summary.tex"])
def test_a_sweep_replaces_no_file_but_its_own(refused, settings, tmp_path, name):
    (mine := tmp_path / "out" / name).parent.mkdir()
    mine.write_bytes(b"trial,seeds,Software\0Matplotlib")
    assert str(mine) in refused("sweep", write(tmp_path, "[{}]"), f"--workdir={mine.parent}", *flags(settings))
    assert list(mine.parent.iterdir()) == [mine] and mine.read_bytes() == b"trial,seeds,Software\0Matplotlib"


def test_each_method_gets_only_its_own_settings(tmp_path):
    file = write(tmp_path, '{v: {"variants": v} for v in ("eszsl", "best", "f_vaegan")}', "cub", 0)
    shared = {"model.width": 8, "model.class_ridge": 3.0, "generator.width": 16, "train.epochs": 2}
    plan = read_plan(file, tmp_path / "out", None, shared)
    assert {label: shared.keys() & used(trial.method.flat) for label, (trial,) in plan.trials.items()} == {
        "eszsl": {"model.class_ridge"},
        "best": {"model.width", "model.class_ridge", "train.epochs"},
        "f_vaegan": {"generator.width", "train.epochs"},
    }
    for (trial,) in plan.trials.values():
        assert all((trial.method.flat.get(key) == shared[key]) == (key in used(trial.method.flat)) for key in shared)
    with pytest.raises(tz.InputError, match=r"no setting generator\.beta"):
        read_plan(file, tmp_path / "out", None, {"generator.beta": 1.0})


@pytest.mark.slow
def test_the_latex_table(settings, tmp_path):
    """It is compiled too, where TeX is installed."""
    label = r"[a] \input{x} 5% & $_^~#<--"
    trials = repr({"plain": {}, label: {"train.protocol": "fixed"}})
    rows = tz.sweep(write(tmp_path, trials, "cub:eszsl"), tmp_path, overrides=frozen(settings)).rows
    text = (tmp_path / "summary.tex").read_text()
    assert rf"plain & 2 of 2 & {rows[0]['acc']:.1f} $\pm$ 0.0 & {rows[0]['U']:.1f} $\pm$ 0.0 &" in text
    assert re.search(r"\\caption\{Mean .* plain: CUB in .* at 16 px; protocol validate; .* protocol fixed; ", text)
    assert r"\input" not in text and r"{[}a{]} \texttt{\char92}input\{x\} 5\% \& \$" in text
    if shutil.which("pdflatex"):
        (tmp_path / "paper.tex").write_text(r"\documentclass{article}\begin{document}\input{summary}\end{document}")
        subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_the_documented_logger(settings, tmp_path, monkeypatch):
    runs = {}

    def init(*, group, name, config, reinit):
        assert reinit == "create_new" and group == config["name"]
        run = runs[group, name] = mock.MagicMock()
        run.__enter__.return_value = run
        return run

    monkeypatch.setitem(sys.modules, "wandb", mock.Mock(init=init))
    exec(re.search(r"```python\n([^`]*wandb[^`]*)```", (ROOT / "docs/sweeps.md").read_text())[1], names := {"tz": tz})
    file = write(tmp_path, '{"a": {"train.epochs": 2}}', "cub:devise")
    assert not tz.sweep(file, tmp_path, overrides=frozen(settings), callbacks=[names["WandB"]()]).errors
    assert len(runs) == 4 and all(run.__exit__.call_count == 1 for run in runs.values())
    for trial in ("a-seed0", "a-seed1"):
        logged = [call.args[0] for stage in ("validation-1", "final") for call in runs[trial, stage].log.call_args_list]
        assert [r["loss/total"] for r in logged] == [r["loss/total"] for r in RunFolder(tmp_path / trial).records()]
