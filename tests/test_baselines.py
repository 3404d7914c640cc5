"""The field's baselines against independent statements of their objectives, and training from features alone."""

import shutil

import jax
import numpy as np
import pytest
import scipy.linalg
from conftest import MIXTURES, ROOT, edit_mat, method_for
from test_generative import SMALL

import transzero_jax as tz
from transzero_jax.methods import Batch, TrainingData
from transzero_jax.nn import Features, Outputs
from transzero_jax.pipeline.loaders import array_loader
from transzero_jax.sweeps.plan import read_plan

pytestmark = pytest.mark.usefixtures("no_report")


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def world(features=10, attributes=6):
    """Features that are linear in the attributes of 16 classes of unequal size. The last 4 are unseen."""
    rng = np.random.default_rng(0)
    classes, labels = rng.normal(size=(16, attributes)), rng.integers(16, size=320)
    x = unit(classes)[labels] @ rng.normal(size=(attributes, features)) + rng.normal(1, 0.2, (320, features))
    return x.astype(np.float32), labels, classes


@pytest.mark.parametrize("name", ["devise", "sje", "ale"])
@pytest.mark.parametrize("margin", [0.2, 1.0])
@pytest.mark.slow
def test_a_ranking_loss_and_its_gradient_are_pytorchs(name, margin):
    import torch

    rng, seen = np.random.default_rng(0), np.arange(9) % 3 > 0
    scores, labels = rng.normal(size=(12, 9)).astype(np.float32), rng.choice(np.flatnonzero(seen), 12)
    scores[0, labels[0]] = 9  # no class outranks this one
    method, batch = method_for(f"cub:{name}", {"loss.margin": margin}), Batch(None, labels, np.arange(12) < 10)
    loss, gradient = jax.value_and_grad(lambda x: method.loss(Outputs(x, *[None] * 5), batch, seen)[0])(scores)

    given, expected = torch.tensor(scores, requires_grad=True), 0
    for row, label in zip(given[:10, seen], torch.tensor(seen.cumsum()[labels[:10]] - 1), strict=True):
        total = torch.nn.functional.multi_margin_loss(row, label, margin=margin) * len(row)
        rank = sum(bool(row[c] + margin > row[label]) for c in range(len(row)) if c != label)
        if name == "sje":  # the structured SVM's loss
            total = (row + margin * (torch.arange(len(row)) != label)).max() - row[label]
        elif name == "ale" and rank:
            total = total * sum(1 / k for k in range(1, rank + 1)) / rank
        expected = expected + total / 10
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    np.testing.assert_allclose(gradient, given.grad, atol=1e-6)


@pytest.mark.parametrize("attributes", [6, 20], ids=["fewer attributes than classes", "more"])
@pytest.mark.parametrize("space", ["features", "attributes"])
def test_sae_solves_sylvesters_equation(attributes, space):
    x, labels, classes = world(attributes=attributes)
    x, labels = x[labels < 12], labels[labels < 12]
    method = method_for("cub:sae", {"model.encoding_weight": 0.3, "model.space": space})
    solved = method.solve(TrainingData(classes, np.arange(16) < 12, None, labels, array_loader(Features(None, x))))

    rows, z = (unit(x) - unit(x).mean(0)) / solved["constants"]["std"], unit(classes)[labels]
    w = scipy.linalg.solve_sylvester(z.T @ z, 0.3 * rows.T @ rows, 1.3 * z.T @ rows)
    np.testing.assert_allclose(solved["constants"]["kernel"], w.T, atol=1e-4)
    cosines = unit(rows) @ unit(classes @ w).T if space == "features" else unit(rows @ w.T) @ unit(classes).T
    np.testing.assert_allclose(method.model().apply(solved, Features(None, x), classes).scores, cosines, atol=1e-4)


@pytest.mark.parametrize("name", ["eszsl", "sae", "devise", "ale", "sje"])
@pytest.mark.slow
def test_a_baseline_learns_from_features_alone(name, tmp_path):
    x, labels, classes = world()
    train = (labels < 12) & (np.arange(len(x)) % 4 > 0)
    task = tz.task_from_arrays(x, labels, classes, train, ~train)
    overrides = {} if name in ("eszsl", "sae") else {"train.epochs": 10, "train.learning_rate": 0.1}
    results = tz.train_and_evaluate(tz.load_config(f"cub:{name}", overrides), tmp_path, task)
    assert results["acc"] > 60 and results["H"] > 40  # chance is 25 and 6
    assert tz.evaluate(tmp_path, task=task)["H"] == pytest.approx(results["H"])


@pytest.fixture
def features_only(benchmark, tmp_path):
    """A root with no photos and no attribute names."""
    shutil.copytree(benchmark / "xlsa17", tmp_path / "data/xlsa17")
    x = MIXTURES.repeat(6, 0) @ np.eye(3, 5) + np.random.default_rng(0).normal(1, 0.03, (72, 5))
    edit_mat(tmp_path / "data/xlsa17/data/CUB/res101.mat", features=lambda _: x.T)
    return {"data.root": tmp_path / "data", "backbone.name": "none"}


@pytest.mark.parametrize(
    ("variant", "more"),
    [
        ("vit_zsl", {"backbone.finetune": False, "data.flip": False, "train.learning_rate": 0.03, "train.epochs": 40}),
        pytest.param("f_vaegan", SMALL, marks=pytest.mark.slow),
    ],
)
def test_the_papers_pooled_methods_train_from_res101(features_only, tmp_path, variant, more):
    config = tz.load_config(f"cub:{variant}", features_only | more | {"train.protocol": "fixed"})
    results = tz.train_and_evaluate(config, tmp_path / "run")
    assert results["acc"] > 60 and "its own features" in str(results)


@pytest.mark.parametrize(
    ("variants", "why"),
    [("transzero", "regions"), ("best", "regions"), ("f_vaegan,decoder_features", "regions"), ("vit_zsl", "photos")],
)
def test_the_others_say_why_they_cannot(features_only, tmp_path, variants, why):
    with pytest.raises(tz.InputError, match=why):
        tz.train_and_evaluate(tz.load_config(f"cub:{variants}", features_only), tmp_path / "run")


def test_the_sweep_of_baselines_is_sound(tmp_path):
    plan = read_plan(ROOT / "experiments/baselines.py", tmp_path, None, {})
    methods = [trials[0].method for trials in plan.trials.values()]
    assert len({method.name for method in methods}) == 7 and not any(method.needs_regions for method in methods)
