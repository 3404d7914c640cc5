"""Mixed precision against float32, at widths where it takes effect: a CPU's way, and an accelerator's."""

import functools

import jax
import numpy as np
import pytest

from experiments.benchmark.workload import workload
from transzero_jax.backbones.resnet import ResNet
from transzero_jax.backbones.vit import ViT
from transzero_jax.losses import composite
from transzero_jax.nn import TransZeroPP, cpu
from transzero_jax.parallel import devices

RNG = np.random.default_rng(0)
PIXELS = (RNG.normal(size=(2, 48, 48, 3)),)
REGIONS = RNG.random((3, 6, 6, 40)), RNG.normal(size=(33, 40)) / 6, RNG.random((5, 33)), False
SMALL = functools.partial(TransZeroPP, width=64, ffn_width=48, vat_init=1.0)


@pytest.mark.slow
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
    def objective(dtype, params):
        output = module.clone(dtype=dtype).apply(params, *inputs, rngs={"dropout": jax.random.key(0)})[0]
        return (output * np.cos(np.arange(output.size)).reshape(output.shape)).sum(), output

    def gradients(dtype):
        return devices.jit(jax.grad(functools.partial(objective, dtype), has_aux=True), dtype, backward=True)(params)

    def error(*trees):
        ours, theirs = (np.concatenate([np.float32(x).ravel() for x in jax.tree.leaves(tree)]) for tree in trees)
        return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)

    params = jax.jit(lambda key: module.init({"params": key, "dropout": key}, *inputs))(jax.random.key(0))
    exact, half = gradients(np.float32), jax.numpy.bfloat16
    with cpu.disabled(True):
        results = [gradients(half)]
    if cpu.active() and devices.compute_dtype("auto") == half:
        results.append(gradients(half))
        forward = devices.jit(functools.partial(objective, half), half)(params)[1]  # which has other kernels
        assert 1e-5 < error(forward, exact[1]) < 0.03
    for gradient, output in results:
        assert 1e-5 < error(gradient, exact[0]) < 0.15 and 1e-5 < error(output, exact[1]) < 0.03


@pytest.mark.slow
def test_an_accelerators_step_multiplies_in_bfloat16_but_for_the_sums_that_cancel():
    with cpu.disabled(True):
        work = workload("cub")
        model, shape = work.method.replace({"precision": "bfloat16"}).network(), jax.ShapeDtypeStruct
        inputs = shape(work.regions.shape, np.float16), work.vectors, work.class_attributes

        def loss(params, *inputs):
            outputs = model.apply(params, *inputs, False, rngs={"dropout": jax.random.key(0)})
            return composite()(outputs, work.labels, work.seen)[0]

        params = jax.eval_shape(model.init, jax.random.key(0), *inputs)
        text = devices.jit(jax.grad(loss), jax.numpy.bfloat16).lower(params, *inputs).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert 0 < sum("HIGHEST" in line for line in products) <= 10
    on_photos = [line for line in products if "tensor<50x" in line and "HIGHEST" not in line]
    assert len(on_photos) > 40 and all("xbf16>" in line for line in on_photos)
