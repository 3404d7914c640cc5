import jax
import jax.numpy as jnp
import numpy as np
import pytest

from transzero_jax.nn import unit
from transzero_jax.nn.layers import Attention, Dropout, keep_mask

SHAPE = (8, 256, 300)
NOISE = 5 / np.sqrt(np.prod(SHAPE))  # five standard errors of a correlation
mask = jax.jit(keep_mask, static_argnums=(1, 2))


def correlation(a, b):
    return abs(np.corrcoef(np.ravel(a), np.ravel(b))[0, 1])


@pytest.mark.parametrize("rate", [0.1, 0.4, 0.5])
def test_masks_have_the_rate_and_no_pattern(rate):
    masks = [np.asarray(mask(jax.random.fold_in(jax.random.key(0), i), rate, SHAPE)) for i in range(4)]
    for kept, other in zip(masks, masks[1:], strict=False):
        assert abs(kept.mean() - (1 - rate)) < NOISE / 2
        assert correlation(kept, other) < NOISE
        for lag in (1, 2, 3, 16, 256, 300, 4096, 65536, 256 * 300):
            assert correlation(kept, np.roll(kept, lag)) < NOISE, lag
        assert kept.sum(-1).var() == pytest.approx(300 * rate * (1 - rate), rel=0.15)


def test_padding_a_batch_leaves_its_masks_alone():
    key = jax.random.key(1)
    np.testing.assert_array_equal(mask(key, 0.4, (5, 7, 9)), mask(key, 0.4, (8, 7, 9))[:5])


def test_dropout_is_off_when_deterministic_and_keeps_the_mean():
    x = jnp.ones((200, 200))
    np.testing.assert_array_equal(Dropout(0.4, deterministic=True).apply({}, x), x)
    dropped = np.asarray(Dropout(0.4, False, batch=(2,)).apply({}, x, rngs={"dropout": jax.random.key(0)}))
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    assert (dropped[0] != dropped[1]).any()


def test_a_zero_vector_normalises_with_a_finite_gradient():
    value, gradient = jax.value_and_grad(lambda x: unit(x).sum())(jnp.zeros((1, 4)))
    assert value == 0 and np.isfinite(gradient).all()


@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("shared", ["target", "memory", "neither"])
def test_attention_with_dropout_equals_the_textbook_form(heads, shared, monkeypatch):
    """Rows of dropped weights do not sum to one, which folding the value's bias must respect."""
    rng = np.random.default_rng(0)
    p = {name: rng.normal(size=(6, 6)) / 2 for name in ("wq", "wk", "wv", "wo")}
    p |= {name: rng.normal(size=6) for name in ("bq", "bv", "bo")}
    p = jax.tree.map(np.float32, p)
    target = rng.normal(size=(4, 6) if shared == "target" else (3, 4, 6))
    memory = rng.normal(size=(5, 6) if shared == "memory" else (3, 5, 6))
    keep = rng.random((3, heads, 4, 5)) > 0.5
    monkeypatch.setattr("transzero_jax.nn.layers.keep_mask", lambda key, rate, shape: keep.reshape(shape))

    apply = jax.jit(
        lambda key: Attention(heads, 0.5).apply({"params": p}, target, memory, None, False, (3,), rngs={"dropout": key})
    )
    projections = target @ p["wq"] + p["bq"], memory @ p["wk"] + rng.normal(size=6), memory @ p["wv"] + p["bv"]
    outputs = []
    for head, (q, k, v) in enumerate(zip(*(np.split(x, heads, -1) for x in projections), strict=True)):
        weights = np.exp(q @ k.mT / np.sqrt(6 / heads))
        outputs.append(2 * keep[:, head] * weights / weights.sum(-1, keepdims=True) @ v)
    np.testing.assert_allclose(apply(jax.random.key(0))[0], np.concatenate(outputs, -1) @ p["wo"] + p["bo"], atol=1e-4)
