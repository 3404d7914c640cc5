"""Mixed precision against float32, at widths where it takes effect."""

import functools

import jax
import numpy as np
import pytest
from conftest import launch, losses, train

from transzero_jax import runtime
from transzero_jax.backbones.resnet import ResNet
from transzero_jax.backbones.vit import ViT
from transzero_jax.layers.basic import Features
from transzero_jax.models import TransZero
from transzero_jax.training.run_folder import RunFolder

pytestmark = pytest.mark.skipif(not runtime.is_mixed("auto"), reason="this hardware has no bfloat16 products")
RNG = np.random.default_rng(0)
PIXELS = (RNG.normal(size=(2, 48, 48, 3)),)
REGIONS = Features(RNG.random((3, 6, 6, 40)), RNG.random((3, 40))), RNG.random((5, 33))
SMALL = functools.partial(TransZero, width=64, ffn_width=48, vat_init=1.0)


@pytest.mark.parametrize(
    ("module", "inputs"),
    [
        (SMALL(), REGIONS),
        (SMALL(heads=2, encoder_heads=2, embed_relu=True), REGIONS),
        (ResNet((1, 1), bottleneck=True, width=32, remat=True), PIXELS),
        (ViT(64, 2, 2, 96, patch=8, trained_grid=6, epsilon=1e-6, remat=True), PIXELS),
    ],
    ids=["one head", "two heads", "resnet", "vit"],
)
def test_outputs_and_gradients_stay_close(module, inputs):
    def objective(params):
        output = module.apply(params, *inputs, rngs={"dropout": jax.random.key(0)})[0]
        return (output * np.cos(np.arange(output.size)).reshape(output.shape)).sum(), output

    params = jax.jit(module.init)(jax.random.key(0), *inputs)
    exact, mixed = (runtime.jit(jax.grad(objective, has_aux=True), p, True)(params) for p in ("float32", "auto"))
    forward = runtime.jit(objective, "auto")(params)[1]  # which has other kernels
    for ours, theirs, limit in zip((*mixed, forward), (*exact, exact[1]), (0.15, 0.03, 0.03), strict=True):
        ours, theirs = (np.concatenate([x.ravel() for x in jax.tree.leaves(tree)]) for tree in (ours, theirs))
        assert 1e-5 < np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) < limit


def test_a_mixed_run_on_one_device_and_on_four(settings, tmp_path, no_report):
    settings = settings | {"data.image_size": 24, "model.width": 32, "model.ffn_width": 32, "train.epochs": 2}
    settings |= {"train.protocol": "fixed", "train.learning_rate": 1e-3}
    four = launch(settings, tmp_path / "four", devices=4, spec="cub:no_vat")
    train("cub:no_vat", settings, tmp_path / "one")
    assert four.wait() == 0
    for spread, alone in zip(*(RunFolder(tmp_path / name).records() for name in ("four", "one")), strict=True):
        assert losses(spread) == pytest.approx(losses(alone), rel=1e-2)
