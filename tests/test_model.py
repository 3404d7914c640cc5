import jax
import numpy as np
import pytest
from conftest import method_for

from transzero_jax.losses import self_calibration
from transzero_jax.methods import TrainingData, prototypes
from transzero_jax.nn import Features, TransZeroPP, unit
from transzero_jax.nn.encoder import Geometry
from transzero_jax.pipeline.loaders import array_loader


def shapes(*dimensions):
    return jax.ShapeDtypeStruct(dimensions, np.float32)


def test_dropout_sites_are_the_authors(monkeypatch):
    sites = []

    def spy(key, rate, shape):
        sites.append((rate, shape))
        return np.ones(shape, bool)

    monkeypatch.setattr("transzero_jax.nn.layers.keep_mask", spy)
    b, r, a, d, f = 2, 6, 5, 8, 7
    keys = {"params": jax.random.key(0), "dropout": jax.random.key(1)}
    model = TransZeroPP(width=d, ffn_width=f)
    jax.eval_shape(lambda *x: model.init(keys, *x, False), shapes(b, 2, 3, 4), shapes(a, 9), shapes(3, a))

    def decoder(n, m):
        return [(0.4, s) for s in [(b, 1, n, n), (b, n, d), (b, 1, n, m), (b, n, d), (b, n, f), (b, n, d)]]

    encoder = [(0.1, (b, 1, r, r))] + [(0.4, s) for s in [(b, r, d), (b, r, d), (b, r, f), (b, r, d)]]
    assert sites == encoder + decoder(a, r) + encoder + decoder(r, a)


@pytest.mark.slow
def test_initialisation_is_pytorchs():
    import torch

    inputs = np.ones((1, 2, 2, 96)), np.ones((3, 300)), np.ones((2, 3))
    model = TransZeroPP(width=64, ffn_width=128, self_attention=False)
    params = jax.jit(model.init)(jax.random.key(0), *inputs)["params"]
    torch.manual_seed(0)
    layer, ours = torch.nn.TransformerDecoderLayer(64, 1, 128), params["avt_decoder"]
    for mine, theirs in [
        (ours["cross0"]["wq"], layer.multihead_attn.in_proj_weight),
        (ours["cross0"]["wo"], layer.multihead_attn.out_proj.weight),
        (ours["ffn0"]["expand"]["bias"], layer.linear1.bias),
        (ours["ffn0"]["contract"]["kernel"], layer.linear2.weight),
        (params["embed"]["kernel"], torch.nn.Linear(96, 64).weight),
        (params["vat_encoder"]["attention0"]["wv"], torch.nn.init.xavier_uniform_(torch.empty(64, 64))),
    ]:
        assert np.abs(mine).max() == pytest.approx(theirs.abs().max().item(), rel=0.05)
    assert ours["mapping"].std() == pytest.approx(1, rel=0.05)
    assert not params["vat_decoder"]["mapping"].any() and not ours["cross0"]["bq"].any()


def test_geometry_of_an_oblong_grid_by_brute_force():
    kernel = np.random.default_rng(0).normal(size=(64, 1)).astype(np.float32)
    ours = Geometry().apply({"params": {"project": {"kernel": kernel, "bias": np.ones(1, np.float32)}}}, 3, 5)
    expected = np.zeros((15, 15))
    for i, j in np.ndindex(15, 15):
        r = np.log(np.maximum([abs(i // 5 - j // 5) / 4, abs(i % 5 - j % 5) / 6], 1e-3))
        angles = [x * 100 / 1000 ** (k / 8) for x in (*r, 0, 0) for k in range(8)]
        expected[i, j] = max(np.concatenate([np.sin(angles), np.cos(angles)]) @ kernel[:, 0] + 1, 0)
    assert expected.any()
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_self_calibration_is_finite_at_the_extremes():
    logits, mask = np.array([[500.0, -500.0]]), np.ones(1, bool)
    loss = jax.jit(jax.value_and_grad(self_calibration))
    for seen, expected in (([True, False], 998), ([True, True], 0)):
        value, gradient = loss(logits, np.array(seen), mask)
        assert value == pytest.approx(expected, abs=1e-3) and np.isfinite(gradient).all()


@pytest.fixture(scope="module")
def sample():
    """Features of unequal classes, their moments, and the standardised unit vectors."""
    rng = np.random.default_rng(0)
    labels = np.sort(rng.choice(5, 53, p=[0.1, 0.1, 0.2, 0.3, 0.3]))
    pooled = (rng.normal(size=(5, 6))[labels] + rng.normal(size=(53, 6))).astype(np.float32)
    features = Features(rng.normal(1, 2, (53, 2, 2, 6)).astype(np.float32), pooled)
    x, z = np.asarray(unit(pooled)), np.asarray(unit(rng.random((5, 4))))
    data = TrainingData(z, np.ones(5, bool), None, labels, array_loader(features))
    return features, labels, data, (x - x.mean(0)) / data.moments().std, z


def test_moments(sample):
    features, measured = sample[0], sample[2].moments()
    np.testing.assert_allclose(measured.region_mean, features.regions.mean((0, 1, 2)), rtol=1e-4)
    np.testing.assert_allclose(measured.region_std, features.regions.std((0, 1, 2)), rtol=1e-2)
    np.testing.assert_allclose(measured.covariance, np.cov(unit(features.pooled).T, bias=True), atol=1e-6)


def test_eszsl_is_the_textbook_solution(sample):
    features, labels, data, x, z = sample
    method = method_for("cub:eszsl", {"model.feature_ridge": 0.5, "model.class_ridge": 0.2})
    left, right = np.linalg.inv(x.T @ x / 53 + 0.5 * np.eye(6)), np.linalg.inv(z.T @ z + 0.2 * np.eye(4))
    expected = x @ left @ x.T @ np.eye(5)[labels] * 5 / 53 @ z @ right @ z.T
    scores = method.model().apply(method.solve(data), features, z).scores
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_prototypes_are_a_kernel_ridge_regression_in_whitened_space(sample):
    from scipy.linalg import sqrtm
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.metrics.pairwise import cosine_similarity

    features, labels, data, x, z = sample
    white = x @ np.linalg.inv(sqrtm(x.T @ x / 53 + 2 * np.eye(6)))
    means = np.stack([white[labels == c].mean(0) for c in range(5)])
    predicted = KernelRidge(0.3, kernel="rbf", gamma=0.7 / 2).fit(z, means - means.mean(0)).predict(z)
    ours = prototypes.score(prototypes.solve(data.moments(), z, 0.7, 2, 0.3), features.pooled, z, 0.7)
    np.testing.assert_allclose(ours, cosine_similarity(white - means.mean(0), predicted), atol=1e-4)
