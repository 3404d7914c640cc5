"""Tiny backbones and data sets, made on the spot, so that most tests need no download."""

import itertools
import json
import logging
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.io
from etils import epath
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from PIL import Image
from safetensors.numpy import save_file

import transzero_jax as tz
from transzero_jax.cli import main
from transzero_jax.config.defaults import complete
from transzero_jax.config.loading import override
from transzero_jax.methods import method_of
from transzero_jax.training.dispatch import Dispatcher

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("TRANSZERO_TEST_DATA", ROOT.parent / "shared/data"))
NO_REPORT = "import transzero_jax.report as r, transzero_jax.cli as c; r.write_report = lambda *_: 0; exit(c.main())"
COLOURS = ("red", "green", "blue")
# Twelve classes, each a mixture of the three colours. The last three are unseen.
MIXTURES = np.array(
    [
        *([1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1], [1, 0.5, 0], [0, 1, 0.5], [0.5, 0, 1], [0.5, 1, 0], [0, 0.5, 1]),
        *([1, 1, 0], [0, 1, 1], [1, 0, 1]),
    ]
)
NAMES = [f"class {letter}" for letter in "abcdefghijkl"]


def pytest_configure():
    """The hub's client overflows on a timeout of over 24 days, which some mirrors ask for."""
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 86_400))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("hub") or item.get_closest_marker("shared"):
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("shared") and not SHARED.is_dir():
            item.add_marker(pytest.mark.skip(reason="TRANSZERO_TEST_DATA is not there"))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """All the tests' processes share their compiled programs."""
    os.environ["TRANSZERO_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    shared = (
        tmp_path_factory.getbasetemp().parent if "PYTEST_XDIST_WORKER" in os.environ else tmp_path_factory.getbasetemp()
    )
    jax.config.update("jax_compilation_cache_dir", os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{shared}/jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"


@pytest.fixture(scope="session", autouse=True)
def quick_compiling():
    """Tiny models take far longer to optimise than to run."""
    optimise(False)


@pytest.fixture(autouse=True)
def real_models_are_optimised(request):
    optimise(bool(request.node.get_closest_marker("hub")))
    yield
    optimise(False)


def optimise(on):
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(not on)
    jax.config.update("jax_disable_most_optimizations", not on)


@pytest.fixture(autouse=True)
def only_loopback(request, monkeypatch):
    """No test can reach a data set's real address, even by mistake."""
    if not request.node.get_closest_marker("hub"):
        resolve = socket.getaddrinfo

        def loopback(host, *args, **kwargs):
            assert host in ("127.0.0.1", "localhost"), f"a test tried to reach {host}"
            return resolve(host, *args, **kwargs)

        monkeypatch.setattr(socket, "getaddrinfo", loopback)


def write_backbone(folder, seed=0):
    """A ResNet of one block and 8 channels, under timm's names."""
    rng, weights = np.random.default_rng(seed), {}
    for conv, norm, shape in [
        ("conv1", "bn1", (8, 3, 7, 7)),
        ("layer1.0.conv1", "layer1.0.bn1", (8, 8, 3, 3)),
        ("layer1.0.conv2", "layer1.0.bn2", (8, 8, 3, 3)),
    ]:
        weights[f"{conv}.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        weights |= {f"{norm}.{key}": np.ones(8) for key in ("weight", "bias", "running_var")}
        weights[f"{norm}.running_mean"] = np.zeros(8)
    folder.mkdir(exist_ok=True)
    save_file({name: value.astype(np.float32) for name, value in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": "resnet4"}))
    return folder


def write_siglip(folder, width=12):
    """The image tower of a SigLIP of one block, for 16 px. Its tokenizer.json is empty."""
    rng, block, head = np.random.default_rng(0), "encoder.layers.0", "head"
    maps = [*(f"{block}.self_attn.{x}_proj" for x in ("q", "k", "v", "out")), f"{head}.attention.out_proj"]
    maps += [f"{at}.mlp.fc{i}" for at in (block, head) for i in (1, 2)]
    shapes = {f"{name}.weight": (width, width) for name in maps} | {
        "embeddings.patch_embedding.weight": (width, 3, 8, 8),
        "embeddings.position_embedding.weight": (4, width),
        "head.probe": (1, 1, width),
        "head.attention.in_proj_weight": (3 * width, width),
    }
    weights = {name: rng.normal(0, np.prod(shape[1:]) ** -0.5, shape) for name, shape in shapes.items()}
    norms = [f"{block}.layer_norm1", f"{block}.layer_norm2", "post_layernorm", "head.layernorm"]
    weights |= {f"{name}.weight": np.ones(width) for name in norms}
    weights |= {name[:-6] + "bias": np.zeros(len(x)) for name, x in weights.items() if name.endswith("weight")}
    folder.mkdir()
    save_file({f"vision_model.{k}": x.astype(np.float32) for k, x in weights.items()}, folder / "model.safetensors")
    vision = {"num_hidden_layers": 1, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps({"model_type": "siglip", "vision_config": vision}))
    (folder / "tokenizer.json").touch()
    return folder


def write_photo(path, mixture, seed):
    noise = np.random.default_rng(seed).normal(0, 12, (20, 24, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((40 + 170 * np.asarray(mixture) + noise).clip(0, 255).astype(np.uint8)).save(path)
    return path


def write_benchmark(root):
    """Six photos a class, in CUB's layout."""
    labels, numbers = np.divmod(np.arange(72), 6)
    files = [f"{NAMES[label]}/{number}.png" for label, number in zip(labels, numbers, strict=True)]
    for i, file in enumerate(files):
        write_photo(root / "CUB/CUB_200_2011/images" / file, MIXTURES[labels[i]], i)
    (root / "CUB/attributes.txt").write_text("".join(f"{i} {name}\n" for i, name in enumerate(COLOURS, 1)))
    np.save(root / "vectors.npy", np.random.default_rng(0).normal(size=(3, 6)))
    splits = root / "xlsa17/data/CUB"
    splits.mkdir(parents=True)
    paths = np.array([f"/elsewhere/CUB_200_2011/images/{file}" for file in files], object)
    scipy.io.savemat(splits / "res101.mat", {"image_files": paths, "labels": (labels + 1).astype(np.uint8)})
    seen = labels < 9
    chosen = {"trainval_loc": seen & (numbers > 0), "test_seen_loc": seen & (numbers == 0), "test_unseen_loc": ~seen}
    meta = {key: (np.flatnonzero(mask) + 1).astype(np.uint16) for key, mask in chosen.items()}
    scipy.io.savemat(splits / "att_splits.mat", meta | {"att": MIXTURES.T, "allclasses_names": np.array(NAMES, object)})
    return root


def edit_mat(path, **changes):
    """Replaces each named entry by a function of the file's content."""
    content = {k: v for k, v in scipy.io.loadmat(path, squeeze_me=True).items() if not k.startswith("_")}
    scipy.io.savemat(path, content | {key: change(content) for key, change in changes.items()})


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def benchmark(tmp_path_factory):
    return write_benchmark(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def settings(backbone, benchmark):
    """Overrides that shrink any config to the tiny data."""
    return {
        "data.root": benchmark,
        "data.attribute_vectors": benchmark / "vectors.npy",
        "data.image_size": 16,
        "backbone.name": backbone,
        "blend.backbone": "none",
        "model.width": 8,
        "model.ffn_width": 8,
        "train.epochs": 6,
        "train.batch_size": 10,
        "train.learning_rate": 0.02,
    }


@pytest.fixture(scope="session")
def run(settings, tmp_path_factory, own_cache):
    """The folder of a finished run of `best`, under the protocol `validate`."""
    folder = tmp_path_factory.mktemp("run")
    tz.train_and_evaluate(tz.load_config("cub:best", settings), folder)
    return folder


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """gs://bucket is a stand-in, whose objects are the files in the folder that this returns."""
    stand_in = DirFileSystem(tmp_path / "buckets", LocalFileSystem(auto_mkdir=True))
    monkeypatch.setattr(stand_in, "_join", lambda path: f"{stand_in.path}/{path.removeprefix('gs://')}")
    monkeypatch.setattr(epath.backend.fsspec_backend, "_get_filesystem", lambda _: stand_in)
    monkeypatch.setenv("EPATH_USE_TF", "false")
    (tmp_path / "buckets/bucket").mkdir(parents=True)
    return tmp_path / "buckets/bucket"


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("transzero_jax.report.write_report", lambda *_: None)


def config_of(spec, settings, **more):
    """Of `settings`, a method takes those that it reads."""
    more = {key.replace("__", "."): value for key, value in more.items()}
    return override(tz.load_config(spec), settings | more, optional=settings.keys() - more)


def method_for(spec, settings, **more):
    return method_of(complete(config_of(spec, settings, **more)))


def train(spec, settings, folder, **more):
    return tz.train_and_evaluate(config_of(spec, settings, **more), folder, callbacks=[tz.SaveOnSigterm()])


def at_step(monkeypatch, step, action):
    """Calls `action` just before the dispatch of that number."""
    advance, calls = Dispatcher.advance, itertools.count()
    monkeypatch.setattr(Dispatcher, "advance", lambda *a: (next(calls) == step and action(), advance(*a))[1])


def sigterm():
    os.kill(os.getpid(), signal.SIGTERM)


def losses(record):
    return {key: value for key, value in record.items() if key.startswith("loss/")}


def assert_same_model(a, b, damaged=0):
    """Starting again would give the same model too, so this also checks that no checkpoint was passed over."""
    assert len(list(b.glob("checkpoints/damaged-*"))) == damaged
    for name in ("model/weights.safetensors", "model/model.json", "metrics.jsonl"):
        assert (a / name).read_bytes() == (b / name).read_bytes(), name


def launch(settings, folder, *more, devices=1, spec="cub", **environment):
    command = [sys.executable, "-c", NO_REPORT, "train", f"--config={spec}", f"--workdir={folder}", *flags(settings)]
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen([*command, *more], cwd=ROOT, env=os.environ | environment)


def flags(overrides):
    return [f"--config.{key}={value}" for key, value in overrides.items()]


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs `transzero`, and returns its exit code, output and errors. What it sets of logging ends with the test."""
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(log := logging.getLogger(tz.__name__), name, getattr(log, name))

    def call(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return call


@pytest.fixture
def refused(command):
    """Runs `transzero`, checks that it fails in one line, and returns that line."""

    def call(*arguments):
        code, _, errors = command(*arguments, "--quiet")
        assert code == 1 and len(errors.splitlines()) == 1 and errors.startswith("error: "), errors
        return errors

    return call
