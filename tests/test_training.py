import itertools
import json
import shutil

import filelock
import numpy as np
import pytest
from conftest import assert_same_model, at_step, edit_mat, sigterm, train, write_photo
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import transzero_jax as tz
from transzero_jax.runs.folder import RunFolder
from transzero_jax.training import callbacks
from transzero_jax.training.dispatch import Dispatcher

pytestmark = pytest.mark.usefixtures("no_report")
METRICS = ("acc", "U", "S", "H", "AUSUC")


def test_a_run_learns_and_leaves_its_files(run):
    results, records = json.loads((run / "results.json").read_text()), RunFolder(run).records()
    assert results["acc"] > 90 and results["protocol"] == "validate"
    validation, final = ([r for r in records if r["stage"] == stage] for stage in ("validation-1", "final"))
    chosen = validation[len(final) - 1]
    assert chosen["AUSUC"] == max(r["AUSUC"] for r in validation) and chosen["calibration"] == results["calibration"]
    assert validation[-1]["loss/total"] < validation[0]["loss/total"]
    board = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("final/loss/avt_ace")
    assert [(x.step, x.value) for x in board] == [(r["step"], pytest.approx(r["loss/avt_ace"])) for r in final]
    again = tz.evaluate(run)
    assert [again[key] for key in METRICS] == pytest.approx([results[key] for key in METRICS])


def test_test_labels_choose_nothing(run, settings, benchmark, tmp_path):
    def shuffled(content):
        labels = content["labels"].copy()
        for photos in np.split(np.r_[0:54:6, 54:72], [9]):
            labels[photos] = np.random.default_rng(0).permutation(labels[photos])
        return labels

    root = shutil.copytree(benchmark, tmp_path / "data")
    edit_mat(root / "xlsa17/data/CUB/res101.mat", labels=shuffled)
    assert train("cub:best", settings, tmp_path / "run", data__root=root)["acc"] < 70
    assert_same_model(run, tmp_path / "run")


def test_validation_stops_early(settings, tmp_path):
    train("cub:best", settings, tmp_path, train__learning_rate=0, train__patience=2, train__folds=2)
    stages = [record["stage"] for record in RunFolder(tmp_path).records()]
    assert stages.count("validation-1") == stages.count("validation-2") == 3


@pytest.mark.parametrize("step", [7, 15])
@pytest.mark.slow
def test_sigterm_saves_and_the_same_command_goes_on(run, settings, tmp_path, monkeypatch, step):
    with monkeypatch.context() as patch, pytest.raises(tz.Preempted):
        at_step(patch, step, sigterm)
        train("cub:best", settings, tmp_path)
    assert not (tmp_path / "results.json").exists() and any(tmp_path.glob("checkpoints/*/*/state"))
    train("cub:best", settings, tmp_path)
    assert_same_model(run, tmp_path)


@pytest.mark.parametrize("kept", [0, 1], ids=["cut short", "overwritten"])
def test_a_damaged_checkpoint_is_passed_over(run, settings, tmp_path, capfd, kept):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "results.json").unlink()
    for file in copy.glob("checkpoints/final/*/state/**/d/*"):
        file.write_bytes(bytes(kept * file.stat().st_size))
    train("cub:best", settings, copy)
    assert kept or "Traceback" not in capfd.readouterr().err
    assert_same_model(run, copy, damaged=1)


@pytest.mark.slow
def test_a_fine_tuned_run_notices_a_photo_replaced_under_its_name(settings, benchmark, tmp_path, no_report):
    root = shutil.copytree(benchmark, tmp_path / "data")
    tuned = settings | {"data.root": root, "backbone.finetune": True, "train.protocol": "fixed", "train.epochs": 1}
    train("cub:no_vat,no_encoder", tuned, tmp_path / "run")
    write_photo(next(root.rglob("0.png")), (0, 0, 0), 0)
    with pytest.raises(tz.InputError, match="on other photos"):
        train("cub:no_vat,no_encoder", tuned, tmp_path / "run")


def test_a_folder_holds_one_run(run, settings, benchmark, tmp_path):
    before = (run / "results.json").stat().st_mtime_ns
    assert train("cub:best", settings, run, backbone__remat=True) == json.loads((run / "results.json").read_text())
    with pytest.raises(tz.InputError, match=r"holds a run with seed=0 \(now 1\)"):
        train("cub:best", settings, run, seed=1)
    root = shutil.copytree(benchmark, tmp_path / "data")
    edit_mat(root / "xlsa17/data/CUB/att_splits.mat", att=lambda content: content["att"] + 0.1)
    with pytest.raises(tz.InputError, match="on other photos, attributes"):
        train("cub:best", settings, run, data__root=root)
    with filelock.FileLock(run / ".lock"), pytest.raises(tz.InputError, match="in use by another run"):
        train("cub:best", settings, run)
    assert (run / "results.json").stat().st_mtime_ns == before
    (root / "config.json").write_text("mine")
    with pytest.raises(tz.InputError, match="holds a config.json that is no run's"):
        train("cub:best", settings, root)


def test_a_loss_that_is_not_finite_stops_the_run(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(callbacks, "SAVE_SECONDS", 0)
    advance, calls = Dispatcher.advance, itertools.count()

    def poisoned(dispatcher, batch, count):
        if next(calls) > 1:
            batch = batch._replace(inputs=batch.inputs._replace(regions=batch.inputs.regions * np.nan))
        return advance(dispatcher, batch, count)

    monkeypatch.setattr(Dispatcher, "advance", poisoned)
    with pytest.raises(tz.InputError, match="loss term avt_ace is not finite"):
        train("cub:best", settings, tmp_path)
    assert 1 <= max(int(path.name) for path in tmp_path.glob("checkpoints/validation-1/*")) <= 2


def test_eszsl_chooses_its_ridges_on_validation(settings, tmp_path):
    results = train("cub:eszsl", settings, tmp_path)
    assert results["acc"] > 90
    assert results["validation"]["AUSUC"] == max(record["AUSUC"] for record in RunFolder(tmp_path).records())
    assert tz.load(tmp_path).method.flat.items() >= results["validation"]["settings"].items()
    assert tz.evaluate(tmp_path)["H"] == pytest.approx(results["H"])


@pytest.mark.slow
def test_a_fine_tuned_backbone_is_trained_and_stored(settings, backbone, tmp_path):
    tuning = {"backbone__finetune": True, "backbone__learning_rate": 1e-2, "model__prototype_weight": 0}
    results = train("cub:best", settings, tmp_path, train__protocol="fixed", **tuning)
    tuned = tz.load(tmp_path).backbone.params["stem"]["kernel"]
    assert np.abs(tuned - load_file(backbone / "model.safetensors")["conv1.weight"].transpose(2, 3, 1, 0)).max() > 0.01
    assert tz.evaluate(tmp_path)["AUSUC"] == pytest.approx(results["AUSUC"], abs=1)


def test_averaging_weights_each_step_by_its_number(settings, tmp_path, monkeypatch):
    steps, advance = [], Dispatcher.advance

    def record(dispatcher, *arguments):
        terms = advance(dispatcher, *arguments)
        steps.append(np.array(dispatcher._state.params["model"]["network"]["avt_decoder"]["mapping"]))
        return terms

    monkeypatch.setattr(Dispatcher, "advance", record)
    train("cub:best", settings, tmp_path, train__protocol="fixed", train__epochs=2)
    stored = tz.load(tmp_path).variables["params"]["network"]["avt_decoder"]["mapping"]
    np.testing.assert_allclose(stored, np.average(steps, 0, np.arange(1, 9)), atol=1e-5)
