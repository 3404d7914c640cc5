"""Every shipped config has the right shapes, and every switch does what it says."""

import functools

import jax
import numpy as np
import pytest
from conftest import assert_same_model, edit_mat, losses, train
from scipy.spatial.distance import jensenshannon
from scipy.special import log_softmax, rel_entr, softmax

import transzero_jax as tz
from transzero_jax.config.checks import check
from transzero_jax.config.variants import CHANGES, RECIPES, VARIANTS
from transzero_jax.layers.basic import Features, unit
from transzero_jax.models import build_model
from transzero_jax.models.outputs import Outputs
from transzero_jax.pipeline.sampling import epoch_batches
from transzero_jax.training.losses import Batch, Loss
from transzero_jax.training.optimizer import SCHEDULES, make_optimizer
from transzero_jax.training.run_folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_report")
SIZES = {"cub": (200, 312), "sun": (717, 102), "awa2": (50, 85), "imagenet": (2549, 384)}
NOT_IN_THE_STEP = ("transductive", "class_vectors", "f_vaegan", "tf_vaegan", "decoder_features")


def forward(config, features, matrix):
    model, rows = build_model(config.model.to_dict()), len(features.pooled)
    keys = {"params": jax.random.key(0), "dropout": jax.random.key(1)}
    outputs, _ = model.init_with_output(keys, features, matrix)
    batch = Batch(None, np.arange(rows) % 3, np.ones(rows, bool))
    return outputs.scores, Loss(**config.loss)(outputs, batch, np.arange(len(matrix)) < 3)["total"]


@pytest.mark.parametrize("name", SIZES)
def test_shipped_configs_have_the_right_shapes_at_full_size(name):
    (classes, attributes), traced = SIZES[name], set()
    shapes = [jax.ShapeDtypeStruct(s, np.float32) for s in ((50, 14, 9, 2048), (50, 2048), (classes, attributes))]
    for variant in {"", *VARIANTS} - {"class_vectors" if name == "imagenet" else None}:
        config = tz.load_config(f"{name}:{variant.replace('decoder_features', 'decoder_features,f_vaegan')}")
        check(config)
        if (model := build_model(config.model.to_dict()).clone()) not in traced:
            traced.add(model)
            scores, total = jax.eval_shape(functools.partial(forward, config), Features(*shapes[:2]), shapes[2])
            assert scores.shape == (50, classes) and total.shape == ()


@functools.cache
def behaviour(variant, *overrides):
    """A tiny model's scores and loss, as one vector."""
    small = {"model.width": 4, "model.ffn_width": 4, "model.vat_init": 1.0, "model.self_attention": False}
    config, rng = tz.load_config(f"cub:{variant}", small | dict(overrides)), np.random.default_rng(0)
    features = Features(rng.random((3, 2, 2, 4), np.float32), rng.random((3, 4), np.float32))
    return np.append(*forward(config, features, rng.random((5, 6), np.float32))).tobytes()


def test_each_variant_changes_the_scores_or_the_loss():
    names = ["", *(name for name in RECIPES | CHANGES if name not in NOT_IN_THE_STEP)]
    assert len({behaviour(name) for name in names}) == len(names)


@pytest.mark.parametrize(
    "setting",
    [
        *[("model.geometry", "learnt"), ("model.embed_relu", True), ("model.full_w_att", True), ("model.heads", 2)],
        *[("model.encoder_heads", 2), ("model.encoder_layers", 2), ("model.decoder_layers", 2)],
        *[("loss.squared_norms", True), ("loss.sc_per_image", True), ("loss.p_scl_on_probabilities", True)],
    ],
    ids=lambda setting: setting[0],
)
def test_each_switch_does_something(setting):
    assert behaviour("", setting) != behaviour("")


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        ("best,vit_zsl", "best and vit_zsl are two whole recipes"),
        ("no_avt,no_vat", "no_avt needs a sub-net besides AVT, which no_vat does not give"),
        ("l1,jsd", "l1 and jsd disagree about loss.distance"),
        ("best,no_encoder", "no_encoder changes nothing in best"),
        ("transzero,kl", "kl needs a collaborative loss"),
        ("eszsl,transductive", "transductive needs a trained model"),
        ("vit_zsl,tf_vaegan", "tf_vaegan needs a frozen backbone"),
        ("f_vaegan,no_vat", "no_vat needs TransZero"),
        ("decoder_features", "needs f_vaegan or tf_vaegan"),
    ],
)
def test_senseless_combinations_are_refused_by_name(variants, message):
    with pytest.raises(tz.InputError, match=message):
        tz.load_config(f"cub:{variants}")


def test_variants_combine_in_any_order_and_follow_the_data_set():
    a, b = (tz.load_config(f"sun:{order}").to_dict() | {"name": ""} for order in ("best,no_ar", "no_ar,best"))
    assert a == b and a["loss"]["ar"] == 0
    optimizers = [tz.load_config(f"{name}:transzero").train for name in ("cub", "sun", "awa2")]
    assert [(t.optimizer, t.momentum) for t in optimizers] == [("adam", 0.9), ("sgd", 0.9), ("sgd", 0)]


def test_loss_terms_equal_their_definitions():
    rng = np.random.default_rng(0)
    (psi, big_psi), (a, b) = rng.normal(size=(2, 6, 4)), rng.normal(size=(2, 6, 5))
    outputs = Outputs(a, psi, unit(rng.random((5, 4))), {"avt": psi, "vat": big_psi}, {"avt": a, "vat": b}, {})
    role, seen = np.array([1, 1, 1, 2, 2, 0]), np.arange(5) < 3
    p, q = softmax(a[:3], 1), softmax(b[:3], 1)

    def term(name, **settings):
        return Loss(**settings)(outputs, Batch(None, np.arange(6) % 3, role == 1, role == 2), seen)[name]

    for ours, expected in [
        (term("p_scl", distance="l1"), np.abs(a - b)[:3].mean()),
        (term("p_scl", distance="kl"), rel_entr(p, q).sum(1).mean()),
        (term("p_scl", distance="reverse_kl"), rel_entr(q, p).sum(1).mean()),
        (term("p_scl", distance="jsd"), (jensenshannon(p, q, axis=1) ** 2).mean()),
        (term("p_scl", squared_norms=True, p_scl_on_probabilities=True), ((p - q) ** 2).sum(1).mean()),
        (term("avt_sc", sc_per_image=True), -log_softmax(a + np.where(seen, -1, 1), 1)[:3, 3:].sum(1).mean()),
        (term("avt_transductive"), -np.log(softmax(a, 1)[3:5, 3:].sum(1)).mean()),
    ]:
        assert ours == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("name", "momentum"), [("adam", 0.5), ("adamw", 0.9), ("sgd", 0.9), ("sgd", 0.0)])
def test_optimisers_and_the_halving_schedule_are_pytorchs(name, momentum):
    import torch

    theirs = torch.tensor([1.0, -2.0], requires_grad=True)
    make = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[name]
    inertia = {"momentum": momentum} if name == "sgd" else {"betas": (momentum, 0.999)}
    reference = make([theirs], 0.01, weight_decay=0.1, **inertia)
    halving = torch.optim.lr_scheduler.MultiStepLR(reference, [10, 20, 30, 40], 0.5)
    ours, optimizer = np.float32([1, -2]), make_optimizer(name, 0.01, 0.1, momentum)
    state = optimizer.init(ours)
    for epoch in range(55):
        theirs.grad = theirs.detach() ** 3
        reference.step(), halving.step()
        updates, state = optimizer.update(ours**3, state, ours)
        ours = ours + SCHEDULES["halving"](np.float32(epoch), 55) * updates
    np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-4)


@pytest.mark.parametrize("sampling", ["balanced", "weighted"])
def test_balanced_sampling_evens_out_the_classes(sampling):
    labels = np.repeat([0, 1, 2], [2000, 900, 100])
    batches = epoch_batches(np.arange(3000), labels, 30, sampling, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(labels[batches].ravel()), 1000, rtol=0.1)


def test_transductive_training_uses_the_photos_and_never_their_labels(run, settings, benchmark, tmp_path):
    import shutil

    root = shutil.copytree(benchmark, tmp_path / "data")
    edit_mat(root / "xlsa17/data/CUB/res101.mat", labels=lambda m: np.append(m["labels"][:54], m["labels"][:53:-1]))
    assert train("cub:best,transductive", settings, tmp_path / "a")["acc"] > 90
    assert train("cub:best,transductive", settings, tmp_path / "b", data__root=root)["acc"] < 50
    assert_same_model(tmp_path / "a", tmp_path / "b")
    train("cub:best,transductive", settings, tmp_path / "c", loss__transductive=0)
    with_term, without = (losses(RunFolder(tmp_path / name).records()[5]) for name in "ac")
    assert with_term["loss/avt_transductive"] < without["loss/avt_transductive"]
