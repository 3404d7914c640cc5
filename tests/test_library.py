"""The modules in other people's loops, and other people's methods in ours."""

import json
import os
import re
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
from conftest import MIXTURES, ROOT, assert_same_model, at_step, flags, sigterm, write_photo

import transzero_jax as tz
from transzero_jax.nn import Features

pytestmark = pytest.mark.usefixtures("no_report")
SAME_ON_ONE_DEVICE = """
from jax.sharding import Mesh, PartitionSpec as P
from jax.flatten_util import ravel_pytree

assert devices == 4 and history[-1] < 0.7 * history[0]
head = tz.nn.ViTZSL(probabilities=True)
def regressor_loss(params, regions, labels, mask, axis_name="batch"):
    return loss(head.apply(params, regions.mean((1, 2)), class_attributes), labels, seen, mask, axis_name)[0]

trained = jax.tree.map(lambda x: np.asarray(x)[0], state[0])
batch = regions, labels, mask
whole = [x.reshape(-1, *x.shape[2:]) for x in batch]
drawn = head.init(keys[0], regions[0, :, 0, 0], class_attributes)
for function, weights in ((loss_fn, trained), (regressor_loss, drawn)):
    def spread(*given):
        value, gradients = jax.value_and_grad(function)(*given)
        return value, jax.lax.pmean(gradients, "batch")
    alone = jax.jit(jax.value_and_grad(functools.partial(function, axis_name=None)))
    value, gradients = alone(weights, *(x[:-3] for x in whole))  # without the padding
    mapped = jax.pmap(spread, "batch", in_axes=(None, 0, 0, 0))(weights, *batch)
    specs = {"in_specs": (P(), *[P("batch")] * 3), "out_specs": P()}
    sharded = jax.jit(jax.shard_map(spread, mesh=Mesh(np.array(jax.devices()), ("batch",)), **specs))(weights, *whole)
    for ours in (jax.tree.map(lambda x: np.asarray(x)[3], mapped), sharded):
        a, b = ravel_pytree(ours[1])[0], ravel_pytree(gradients)[0]
        assert abs(ours[0] - value) < 1e-5 * value and np.linalg.norm(a - b) < 1e-5 * np.linalg.norm(b)
"""
# Everything that the package imports comes first, since some of those libraries add warning filters of their own.
GUEST = """
import ctypes, logging, os, signal, sys, warnings
import clu.parameter_overview, jax, matplotlib.figure, numpy as np, orbax.checkpoint, scipy.optimize, sklearn.manifold
import flax.linen, optax, ml_collections, scipy.io, PIL.Image, tqdm.auto, filelock

class Library:
    def __getattr__(self, name):
        raise AssertionError(f"{name} was called")

def settings():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)]
    limits = np.geterr(), PIL.Image.MAX_IMAGE_PIXELS, dict(matplotlib.rcParams), list(logging.root.handlers)
    return handlers, list(warnings.filters), limits, dict(jax.config.values), dict(os.environ)

jax.devices()
before, ctypes.CDLL = settings(), lambda *_, **__: Library()
import transzero_jax as tz

class Check(tz.Callback):
    def on_epoch_end(self, stage):
        assert settings() == before

tz.train_and_evaluate(tz.load_config("cub:best", eval(sys.argv[1])), "run", callbacks=[Check()], report=False)
tz.load("run").predict(sys.argv[2])
tz.export("run", "export")
assert settings() == before, [(a, b) for a, b in zip(settings(), before) if a != b]
"""


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def python(program, folder, *arguments, **environment):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(ROOT)} | environment
    subprocess.run([sys.executable, "-c", program, *arguments], cwd=folder, env=environment, check=True)


@pytest.mark.slow
def test_a_users_loop_on_four_devices_has_one_devices_loss_and_gradients(tmp_path):
    first, *rest = examples("docs/own-loop.md")
    assert len(first.splitlines()) < 40
    learnt = "assert terms['total'] < 0.5 / 12 and results['acc'] > 60 and np.abs(saliency).sum(1).all()"
    python("\n".join([first, SAME_ON_ONE_DEVICE, *rest, learnt]), tmp_path, JAX_NUM_CPU_DEVICES="4")


def test_a_method_a_backbone_and_a_source_of_ones_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples("docs/add-a-method.md")), names := {"__name__": "mine"})
    tz.export("runs/cosines", "export")
    assert names["results"]["acc"] == tz.evaluate("export", names["config"])["acc"] > 90
    with pytest.raises(tz.InputError, match="'best' is a built-in method"):
        tz.register_method("best")(names["CosinesMethod"])


@pytest.mark.slow
def test_apn_is_trained_resumed_swept_exported_and_used(command, settings, tmp_path, monkeypatch):
    apn, photo = ROOT / "experiments/apn.py", write_photo(tmp_path / "a.png", MIXTURES[1], 0)
    assert len(apn.read_text().splitlines()) < 80
    own = {key: value for key, value in settings.items() if not key.startswith("model.")} | {"model.kind": "apn"}
    common = ["--import", apn, "--config=cub", *flags(own | {"train.epochs": 12}), "--json", "--workdir"]
    assert json.loads(command("train", *common, tmp_path / "whole")[1])["acc"] > 90
    with monkeypatch.context() as patch:
        at_step(patch, 5, sigterm)
        assert command("train", *common, tmp_path / "resumed")[0] == 143
    assert command("train", *common, tmp_path / "resumed")[0] == 0
    assert_same_model(tmp_path / "whole", tmp_path / "resumed")

    (tmp_path / "sweep.py").write_text("TRIALS = [{'loss.compactness': w} for w in (0.0, 1.0)]")
    rows = json.loads(command("sweep", tmp_path / "sweep.py", *common, tmp_path / "sweep")[1])
    assert [row["seeds"] for row in rows] == ["1 of 1"] * 2
    assert command("export", tmp_path / "whole", tmp_path / "export")[0] == 0
    expected = tz.load(tmp_path / "whole").predict(photo)[0].top
    # In a new process it is found only once an installed package names it.
    predict = f"""
import pathlib, sys, transzero_jax as tz, transzero_jax.registry as registry
try:
    sys.exit(tz.load("export"))
except tz.InputError as error:
    assert "no method 'apn'" in str(error) and "--import" in str(error)
pathlib.Path("mine-1.dist-info").mkdir()
pathlib.Path("mine-1.dist-info/METADATA").write_text("Name: mine")
pathlib.Path("mine-1.dist-info/entry_points.txt").write_text("[transzero_jax]\\napn = experiments.apn")
registry._load_entry_points.cache_clear()
assert tz.load("export").predict({str(photo)!r})[0].top == {tuple(map(tuple, expected))!r}
"""
    python(predict, tmp_path)


@pytest.mark.slow
def test_the_library_leaves_its_callers_process_alone(run, settings, tmp_path):
    photo = write_photo(tmp_path / "a.png", MIXTURES[1], 0)
    python(GUEST, tmp_path, repr({key: str(value) for key, value in settings.items()}), photo)


def test_a_loaded_model_nests_in_jit_vmap_and_grad(run):
    model, regions = tz.load(run), np.random.default_rng(0).random((3, 4, 4, 8), np.float32)
    jitted = jax.jit(model.score_features)(regions)  # before any plain call
    mapped = jax.vmap(lambda x: model.score_features(Features(x[None], x[None].mean((1, 2))))[0])(regions)
    for scores in (jitted, mapped):
        np.testing.assert_allclose(scores, model.score_features(regions), atol=1e-3)
    direction = np.random.default_rng(1).normal(size=regions.shape)
    slope = (jax.jit(jax.grad(lambda x: model.score_features(x)[0, 0]))(regions) * direction).sum()
    ahead, behind = (model.score_features(regions + step * direction)[0, 0] for step in (1e-3, -1e-3))
    assert slope == pytest.approx((ahead - behind) / 2e-3, rel=0.05)


def test_resuming_with_another_task_or_optimiser_is_refused(tmp_path):
    labels, config = np.arange(72) // 6, tz.base_config("vit_zsl")
    features = MIXTURES[labels] + np.random.default_rng(0).normal(0, 0.05, (72, 3))
    config.train.update(epochs=2, protocol="fixed", batch_size=9)

    def train(features, optimizer):
        task = tz.task_from_arrays(features, labels, MIXTURES, labels < 9, labels >= 9)
        return tz.train_and_evaluate(config, tmp_path, task, optimizer, report=False)

    assert train(features, optax.adam(0.1))["acc"] > 90 and not (tmp_path / "report.html").exists()
    config.train.epochs = 3
    for other in (optax.adam(0.2), optax.sgd(0.1), None):
        with pytest.raises(tz.InputError, match="with another optimiser"):
            train(features, other)
    with pytest.raises(tz.InputError, match="on other photos"):
        train(features + 1e-3, optax.adam(0.1))
    assert train(features, optax.adam(0.1))["epochs"] == 3


@pytest.mark.parametrize("module", [tz.nn.GeometryEncoder, tz.nn.AttributeDecoder, tz.nn.VisualDecoder])
@pytest.mark.slow
def test_each_part_works_alone_and_drops_out_only_when_asked(module):
    rng, part = np.random.default_rng(0), module(ffn_width=8)
    encodes = module is tz.nn.GeometryEncoder
    inputs = (rng.normal(size=(2, 2, 3, 4)),) if encodes else (rng.normal(size=(2, 6, 4)), rng.normal(size=(5, 7)))

    @jax.jit
    def outputs(key):
        variables = part.init(key, *inputs)
        return [part.apply(variables, *inputs, deterministic=plain, rngs=key) for plain in (True, False)]

    plain, dropped = (x if encodes else x.features for x in outputs(jax.random.key(0)))
    assert plain.shape == (2, 5 if module is tz.nn.AttributeDecoder else 6, 4) and not np.allclose(plain, dropped)


def test_every_public_name_is_in_the_reference():
    public = [name for name, value in vars(tz.losses).items() if getattr(value, "__module__", "") == tz.losses.__name__]
    reference = (ROOT / "docs/api.md").read_text()
    for module, names in ((tz, tz.__all__), (tz.nn, tz.nn.__all__), (tz.losses, public)):
        for name in (name for name in names if not name.startswith("_")):
            assert getattr(module, name).__doc__ and re.search(rf"`(tz\.)?{name}\b", reference), name
