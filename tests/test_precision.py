"""Mixed precision against float32, at widths where it takes effect."""

import functools

import jax
import numpy as np
import pytest
from conftest import launch, losses, train

from transzero_jax.backbones.resnet import ResNet
from transzero_jax.backbones.vit import ViT
from transzero_jax.nn import TransZeroPP, cpu
from transzero_jax.parallel import devices
from transzero_jax.runs.folder import RunFolder

pytestmark = pytest.mark.skipif(
    devices.compute_dtype("auto") != "bfloat16", reason="this hardware has no bfloat16 products"
)
RNG = np.random.default_rng(0)
PIXELS = (RNG.normal(size=(2, 48, 48, 3)),)
REGIONS = RNG.random((3, 6, 6, 40)), RNG.normal(size=(33, 40)) / 6, RNG.random((5, 33)), False
SMALL = functools.partial(TransZeroPP, width=64, ffn_width=48, vat_init=1.0)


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
@pytest.mark.parametrize("accelerator", [False, True], ids=["as on a CPU", "as on an accelerator"])
def test_outputs_and_gradients_stay_close(module, inputs, accelerator):
    def objective(dtype, params):
        output = module.clone(dtype=dtype).apply(params, *inputs, rngs={"dropout": jax.random.key(0)})[0]
        return (output * np.cos(np.arange(output.size)).reshape(output.shape)).sum(), output

    def gradients(dtype):
        return devices.jit(jax.grad(functools.partial(objective, dtype), has_aux=True), dtype, backward=True)(params)

    params = jax.jit(lambda key: module.init({"params": key, "dropout": key}, *inputs))(jax.random.key(0))
    exact, half = gradients(np.float32), jax.numpy.bfloat16
    with cpu.disabled(accelerator):
        mixed = gradients(half)
        forward = devices.jit(functools.partial(objective, half), half)(params)[1]  # which has other kernels
    for ours, theirs, limit in zip((*mixed, forward), (*exact, exact[1]), (0.15, 0.03, 0.03), strict=True):
        ours, theirs = (
            np.concatenate([np.float32(x).ravel() for x in jax.tree.leaves(tree)]) for tree in (ours, theirs)
        )
        assert 1e-5 < np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) < limit


def test_a_mixed_run_on_one_device_and_on_four(settings, tmp_path, no_report):
    settings = settings | {"data.image_size": 24, "model.width": 32, "model.ffn_width": 32, "train.epochs": 2}
    settings |= {"train.protocol": "fixed", "train.learning_rate": 1e-3}
    four = launch(settings, tmp_path / "four", devices=4, spec="cub:no_vat")
    train("cub:no_vat", settings, tmp_path / "one")
    assert four.wait() == 0
    for spread, alone in zip(*(RunFolder(tmp_path / name).records() for name in ("four", "one")), strict=True):
        assert losses(spread) == pytest.approx(losses(alone), rel=1e-2)
