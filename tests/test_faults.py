"""No fault of the disk or the bucket, and no slip of the user's, loses work or gives a wrong answer."""

import errno
import functools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from conftest import (
    MIXTURES,
    ROOT,
    assert_same_model,
    at_step,
    config_of,
    method_for,
    sigterm,
    train,
    write_backbone,
    write_photo,
)
from safetensors.numpy import load_file, save_file

import transzero_jax as tz
from transzero_jax import files, report
from transzero_jax.backbones import load_backbone
from transzero_jax.evaluation.metrics import Scored
from transzero_jax.parallel import devices
from transzero_jax.runs.provenance import provenance
from transzero_jax.training import callbacks

# A shell's background job would ignore the signal.
INTERRUPTIBLE = "import signal as s, transzero_jax.cli as c; s.signal(s.SIGINT, s.default_int_handler); exit(c.main())"
EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.listdir", "os.scandir"}


class Saboteur:
    """Fails the file operation of one number, in any thread, among those under a folder."""

    def __init__(self):
        self.folder, self.lock = None, threading.Lock()
        sys.addaudithook(lambda event, arguments: event in EVENTS and self.meet(arguments[0]))

    def arm(self, folder, number, code):
        self.folder, self.left, self.code, self.struck = str(folder), number, code, None

    def meet(self, path):
        with self.lock:
            if self.folder and self.folder in str(path):
                self.left -= 1
                if self.left == -1:
                    self.struck = str(path)
                    raise OSError(self.code, os.strerror(self.code), str(path))


@pytest.fixture(scope="module")
def saboteur():
    yield (saboteur := Saboteur())
    saboteur.folder = None


@pytest.fixture
def compiled_once(monkeypatch):
    """For many runs of one config: each program is traced only in the first."""
    jit, programs = devices.jit, {}
    monkeypatch.setattr(devices, "jit", lambda f, *a, **k: programs.setdefault(f.__code__, jit(f, *a, **k)))


@pytest.mark.slow
@pytest.mark.parametrize("remote", [False, True], ids=["disk", "bucket"])
def test_each_file_operation_fails_in_turn(command, saboteur, bucket, tmp_path, monkeypatch, remote, compiled_once):
    labels, rng = np.arange(48) // 4, random.Random(0)
    features = MIXTURES[labels] + np.random.default_rng(0).normal(0, 0.05, (48, 3))
    tz.register_source("tiny")(lambda _: tz.task_from_arrays(features, labels, MIXTURES, labels < 9, labels >= 9))
    monkeypatch.setattr(callbacks, "SAVE_SECONDS", 0)
    monkeypatch.setattr("transzero_jax.runs.folder.provenance", functools.cache(provenance))
    monkeypatch.setattr(
        report, "write_report", lambda run, _: files.write_bytes(files.locate(run) / "report.html", b"")
    )
    save = ocp.PyTreeCheckpointHandler.async_save  # TensorStore writes its files from C++, unseen by the hook

    async def sabotaged(self, directory, *arguments, **options):
        saboteur.meet(directory)
        return await save(self, directory, *arguments, **options)

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "async_save", sabotaged)
    folder, monitored = (bucket if remote else tmp_path) / "run", bucket if remote else tmp_path
    settings = [
        "data.source=tiny",
        "backbone.name=none",
        "model.kind=vit_zsl",
        "train.protocol=fixed",
        "train.epochs=3",
    ]
    place = "gs://bucket/run" if remote else folder
    run = ["train", "--quiet", "--config=cub", *(f"--config.{setting}" for setting in settings), f"--workdir={place}"]
    assert command(*run)[0] == 0
    undisturbed, failures = folder.rename(tmp_path / "undisturbed"), 0

    for number in range(10**4):
        saboteur.arm(monitored, number, rng.choice([errno.EACCES, errno.ENOSPC, errno.EIO]))
        code, _, errors = command(*run)
        saboteur.folder = None
        if not saboteur.struck:
            break
        if code:  # some are harmless, such as making a folder that is there
            assert code == 1 and errors.startswith("error: ") and errors.count("\n") == 1, (saboteur.struck, errors)
            assert os.strerror(saboteur.code) in errors and "/run" in errors, (saboteur.struck, errors)
            failures += 1
            assert command(*run)[0] == 0, saboteur.struck
        assert_same_model(undisturbed, folder)
        assert not any(folder.glob("checkpoints/damaged*")) and (folder / "report.html").exists(), saboteur.struck
        shutil.rmtree(folder)
    assert failures > 30


@pytest.mark.parametrize("fault", [MemoryError(), PermissionError(13, "Permission denied"), RuntimeError("threads")])
def test_a_checkpoint_that_cannot_be_read_now_is_not_touched(run, settings, tmp_path, monkeypatch, no_report, fault):
    def fail(*_):
        raise fault

    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "results.json").unlink()
    before = sorted(copy.glob("checkpoints/**/*"))
    monkeypatch.setattr(ocp.Checkpointer, "restore", fail)
    with pytest.raises(tz.InputError, match="cannot be read now .* is left as it is"):
        train("cub:best", settings, copy)
    assert sorted(copy.glob("checkpoints/**/*")) == before


@pytest.mark.slow
def test_a_checkpoint_that_could_not_be_uploaded_is_still_resumed(run, settings, bucket, monkeypatch, no_report):
    def offline(*_):
        raise ConnectionError("no route")

    with monkeypatch.context() as patch, pytest.raises(tz.InputError, match="no route"):
        at_step(patch, 7, sigterm)
        patch.setattr(files, "copy", offline)
        train("cub:best", settings, "gs://bucket/run")
    epochs = []
    monkeypatch.setattr(callbacks.Log, "on_epoch_end", lambda _, stage: epochs.append(len(stage.history)))
    train("cub:best", settings, "gs://bucket/run")
    assert epochs[0] > 0
    assert (bucket / "run/model/weights.safetensors").read_bytes() == (run / "model/weights.safetensors").read_bytes()


def test_a_buckets_own_kind_of_error_is_one_line(refused, run, bucket, monkeypatch):
    def fail(*_):
        raise RuntimeError("503 Service Unavailable")

    with monkeypatch.context() as patch:
        patch.setattr(type(files.locate("gs://bucket")), "write_bytes", fail)
        assert "gs://bucket/a/.exporting cannot be written (503" in refused("export", run, "gs://bucket/a")


def test_two_readers_of_a_bucket_do_not_disturb_each_other(run, bucket, tmp_path):
    tz.export(run, "gs://bucket/a")
    first, photo = tz.load("gs://bucket/a"), write_photo(tmp_path / "a.png", MIXTURES[9], 0)
    tz.load("gs://bucket/a")
    tz.export(first, tmp_path / "again")  # which reads the first one's local files once more
    assert tz.load(tmp_path / "again").predict(photo) == tz.load(run).predict(photo)
    with pytest.raises(tz.InputError, match="exists already"):
        tz.export(run, "gs://bucket/a")


@pytest.mark.parametrize("suffix", ["png", "jpg", "svg", "pdf"])
def test_explain_replaces_only_its_own_pictures(run, tmp_path, suffix):
    other = write_photo(tmp_path / "b.png", MIXTURES[0], 0).rename(tmp_path / f"b.{suffix}")
    before, explanation = other.read_bytes(), tz.load(run).explain(other, top_k=1)
    with pytest.raises(tz.InputError, match="was not written by this command"):
        explanation.save(other)
    assert other.read_bytes() == before
    for _ in range(2):
        explanation.save(tmp_path / f"own.{suffix}")


def test_a_run_does_not_hide_behind_an_export(run, settings, tmp_path):
    tz.export(run, tmp_path / "model")
    with pytest.raises(tz.InputError, match="holds an exported model"):
        train("cub:best", settings, tmp_path / "model")
    with pytest.raises(tz.InputError, match="holds a model that is no run's"):
        train("cub:best", settings, tmp_path)
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(tz.InputError, match="run.json exists, and was not written by this command"):
        train("cub:best", settings, tmp_path)


@pytest.mark.slow
def test_ctrl_c_is_not_lost_in_a_library_that_swallows_it(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import contextlib, time\n"
        "work = lambda: [time.sleep(0.1) for _ in range(600)]\n"  # one long sleep can miss a signal
        "with contextlib.suppress(BaseException):\n    print(flush=True)\n    work()\n"
        "work()\n"
    )
    command = [sys.executable, "-c", INTERRUPTIBLE, "train", "--config=cub", "--import", tmp_path / "slow.py"]
    with subprocess.Popen(
        command,
        cwd=ROOT,
        stdout=subprocess.PIPE,
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130


@pytest.mark.slow
def test_a_model_opens_after_its_backbone_is_updated_on_the_hub(settings, tmp_path, monkeypatch, no_report):
    def publish(seed):
        (repository / "snapshots").mkdir(parents=True, exist_ok=True)
        write_backbone(repository / "snapshots" / (revision := str(seed) * 40), seed)
        files.write_bytes(repository / ".no_exist" / revision / "preprocessor_config.json", b"")
        files.write_bytes(repository / "refs/main", revision.encode())

    repository, photo = tmp_path / "hub/models--lab--net", write_photo(tmp_path / "a.png", MIXTURES[9], 0)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    publish(0)
    train("cub:eszsl", settings, tmp_path / "run", backbone__name="lab/net")
    before = tz.load(tmp_path / "run")
    publish(1)
    assert load_backbone("lab/net").fingerprint != before.backbone.fingerprint
    assert tz.load(tmp_path / "run").predict(photo) == before.predict(photo)
    assert train("cub:eszsl", settings, tmp_path / "run", backbone__name="lab/net")["backbone"] == "lab/net"


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_scores_that_are_not_finite_give_no_figure_and_no_label(run, tmp_path, bad):
    scored = Scored.of(np.full((2, 4), bad), np.array([2, 3]), np.arange(4) < 2)
    model = shutil.copytree(run / "model", tmp_path / "model")
    weights = load_file(model / "weights.safetensors")
    weights["model/params/vectors"][:] = bad
    save_file(weights, model / "weights.safetensors")
    photo = write_photo(tmp_path / "a.png", MIXTURES[9], 0)
    for call in (scored.hits, lambda: scored.metrics(0), lambda: tz.load(model).predict(photo)):
        with pytest.raises(tz.InputError, match="not finite"):
            call()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5] * 3}, [0.6, 0.4, 0.2]),
        ({"do_normalize": False, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}, [0.4] * 3),
        ({"do_normalize": False, "do_rescale": False}, [102] * 3),
        ({"rescale_factor": 1 / 127.5, "image_mean": 1, "image_std": 1}, [-0.2] * 3),
    ],
)
@pytest.mark.parametrize("geometry", ["crop", "stretch"])
def test_a_backbones_preprocessing_file_is_obeyed(tmp_path, given, expected, geometry):
    (write_backbone(tmp_path) / "preprocessor_config.json").write_text(json.dumps(given))
    pixels = np.full((1, 1, 1, 3), 102)
    assert load_backbone(str(tmp_path), "float32", geometry)._normalised(pixels).ravel() == pytest.approx(expected)
    imagenet = load_backbone(str(tmp_path), "float32", geometry, tz.load_config("cub:vit_zsl").data.statistics)
    assert imagenet._normalised(pixels)[0, 0, 0, 0] == pytest.approx((0.4 - 0.485) / 0.229)


def test_a_generative_model_knows_its_classes_however_coarse_the_products(monkeypatch):
    table = tz.task_from_arrays(np.zeros((2, 1)), [0, 1], np.random.default_rng(0).random((200, 312)), [0, 1]).table
    method = method_for("cub:f_vaegan", {})
    known = tz.nn.unit(table.matrix)
    monkeypatch.setattr(type(known), "__matmul__", lambda a, b: jax.numpy.matmul(a.astype("bfloat16"), b))
    monkeypatch.setattr(type(known), "__rmatmul__", lambda b, a: jax.numpy.matmul(a, b.astype("bfloat16")))
    method.check_classes({"constants": {"known": known}}, table)
    with pytest.raises(tz.InputError, match="not for class 199"):
        method.check_classes({"constants": {"known": known[:199]}}, table)


@pytest.mark.parametrize(
    ("shape", "gzsl", "czsl"), [((717, 102), 0.6, 0.2), ((50, 85), 0.6, 0.5), ((200, 312), 0.9, 0.9)]
)
def test_the_authors_checkpoints_for_conventional_zsl_get_their_alpha(tmp_path, shape, gzsl, czsl):
    weights = load_file(ROOT / "tests/golden/transzero_pp_cub.safetensors")
    weights |= {"state_dict/att": np.ones(shape, np.float32), "state_dict/mask_bias": np.ones(shape[0], np.float32)}
    name = {717: "sun", 50: "awa2", 200: "cub"}[shape[0]]
    for kind, alpha, spec in (("GZSL", gzsl, name), ("CZSL", czsl, f"{name}:czsl")):
        save_file(weights, path := tmp_path / f"TransZero_pp_{name.upper()}_{kind}.safetensors")
        assert tz.from_authors(path).method.config.model.alpha == tz.load_config(spec).model.alpha == alpha


@pytest.mark.slow
def test_what_is_sent_to_others_names_no_path_and_a_report_is_of_the_runs_own_photos(settings, benchmark, tmp_path):
    root = shutil.copytree(benchmark, tmp_path / "secret/data")
    photos = root / "CUB/CUB_200_2011/images"
    results = tz.train_and_evaluate(config_of("cub:best", settings, data__root=root), tmp_path / "run")
    tz.export(tmp_path / "run", tmp_path / "export", [photos / "class k", photos / "class l"])
    for path in filter(Path.is_file, [tmp_path / "run/report.html", *(tmp_path / "export").rglob("*")]):
        assert str(tmp_path.parent).encode() not in path.read_bytes() and b"PNG" not in path.read_bytes()[:8], path
    assert "\nclass k/0.png," in (tmp_path / "export/attribute_scores.csv").read_text()
    assert "shows some of the run's photos" in (tmp_path / "run/report.html").read_text().partition("<section")[0]
    assert results["hits_cover"] == {"photos": 18, "classes": 3}

    write_photo(photos / "class k/0.png", MIXTURES[0], 0)
    with pytest.raises(tz.InputError, match="has changed since"):
        report.write_report(tmp_path / "run")
