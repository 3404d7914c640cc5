"""Every shipped config has the right shapes, and every switch does what it says."""

import functools

import jax
import numpy as np
import pytest
from conftest import ROOT, assert_same_model, edit_mat, losses, method_for, train
from scipy.spatial.distance import jensenshannon
from scipy.special import log_softmax, rel_entr, softmax

import transzero_jax as tz
from transzero_jax import registry
from transzero_jax.config.checks import check
from transzero_jax.config.defaults import complete
from transzero_jax.config.settings import flatten
from transzero_jax.config.variants import CHANGES, RECIPES, VARIANTS
from transzero_jax.methods import Batch, TrainingData, method_of
from transzero_jax.nn import Features, Outputs, unit
from transzero_jax.pipeline.loaders import array_loader
from transzero_jax.pipeline.sampling import epoch_batches
from transzero_jax.runs.folder import RunFolder
from transzero_jax.training.optimizer import descent, schedule

pytestmark = pytest.mark.usefixtures("no_report")
SIZES = {"cub": (200, 312), "sun": (717, 102), "awa2": (50, 85), "imagenet": (2549, 384)}
NOT_IN_THE_STEP = (
    "transzero_pp",
    "czsl",
    "transductive",
    "class_vectors",
    "f_vaegan",
    "tf_vaegan",
    "decoder_features",
    "names",
    "no_names",
)
NAMED = {
    "transzero_pp": "transzero",
    "equations": "transzero",
    "transzero": "transzero_avt",
    "vit_zsl_notebook": "vit_zsl",
}


def forward(method, solved, features, matrix):
    keys, rows = {"params": jax.random.key(0), "dropout": jax.random.key(1)}, len(features.pooled)
    outputs, _ = method.model().apply(solved, features, matrix, False, rngs=keys, mutable="params")
    batch = Batch(None, np.arange(rows) % 3, np.ones(rows, bool))
    return outputs.scores, method.loss(outputs, batch, np.arange(len(matrix)) < 3)[0]


@pytest.mark.parametrize("name", [path.stem for path in sorted(ROOT.glob("configs/*.py"))])
def test_every_config_and_variant_is_the_method_that_it_names_with_keys_that_are_declared(name):
    declared = {key for method in registry.methods.all().values() for key in method.declared()}
    for variant in {"", *VARIANTS} - ({"class_vectors", "no_names"} if name == "imagenet" else set()):
        config = tz.load_config(f"{name}:{variant.replace('decoder_features', 'decoder_features,f_vaegan')}")
        expected = "transzero" if variant or name != "demo" else "best"
        if variant in (*RECIPES, "f_vaegan", "tf_vaegan", "decoder_features"):
            expected = (NAMED | {"decoder_features": "f_vaegan"}).get(variant, variant)
        assert method_of(check(complete(config))).name == expected and flatten(config).keys() <= declared


def test_every_key_is_documented():
    manual = (ROOT / "docs/configuration.md").read_text()
    ours = [method for method in registry.methods.all().values() if method.__module__.startswith("transzero_jax")]
    keys = {key for method in ours for key in method.declared()}
    assert not {key for key in keys if f"`{key}`" not in manual and f"`.{key.partition('.')[2]}`" not in manual}


@pytest.mark.parametrize(
    ("spec", "key"),
    [
        ("cub:eszsl", "model.width"),
        ("cub:eszsl", "train.epochs"),
        ("cub", "model.class_ridge"),
        ("cub", "generator.width"),
    ]
    + [("cub:transzero", "model.alpha"), ("cub:f_vaegan", "generator.beta"), ("cub:f_vaegan", "loss.sc")],
)
def test_a_setting_that_the_method_does_not_read_is_refused(spec, key):
    with pytest.raises(tz.InputError, match=f"has no setting {key}"):
        tz.load_config(spec, {key: 1})


@pytest.mark.slow
@pytest.mark.parametrize("name", SIZES)
def test_shipped_configs_have_the_right_shapes_at_full_size(name):
    (classes, attributes), traced = SIZES[name], set()
    sizes = (50, 14, 9, 2048), (50, 2048), (classes, attributes), (attributes, 384)
    regions, pooled, matrix, vectors = (jax.ShapeDtypeStruct(size, np.float32) for size in sizes)
    for variant in {"", *VARIANTS} - {*NOT_IN_THE_STEP}:
        method = method_for(f"{name}:{variant}", {})
        deep = method.needs_regions or method.config.backbone.finetune
        if deep and (model := repr(method.model())) not in traced:
            traced.add(model)
            inputs = {"params": {"vectors": vectors}}, Features(regions, pooled), matrix
            scores, total = jax.eval_shape(functools.partial(forward, method), *inputs)
            assert scores.shape == (50, classes) and total.shape == ()


@functools.cache
def behaviour(variant, *overrides):
    """A tiny model's scores and loss, as one vector."""
    small = {"model.width": 4, "model.ffn_width": 4, "model.vat_init": 1.0, "model.self_attention": False}
    method, rng = method_for(f"cub:{variant}", small | dict(overrides)), np.random.default_rng(0)
    features = Features(rng.random((3, 2, 2, 4), np.float32), rng.random((3, 4), np.float32))
    matrix, vectors = rng.random((5, 6), np.float32), rng.random((6, 4), np.float32)
    solved = method.solve(TrainingData(matrix, np.arange(5) < 3, vectors, np.arange(3), array_loader(features)))
    return np.append(*forward(method, solved, features, matrix)).tobytes()


@pytest.mark.slow
def test_each_variant_changes_the_scores_or_the_loss():
    names = ["", *(name for name in RECIPES | CHANGES if name not in NOT_IN_THE_STEP)]
    assert len({behaviour(name) for name in names}) == len(names)


@pytest.mark.slow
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
        ("transzero,kl", "kl sets loss.distance, which transzero_avt lacks"),
        ("eszsl,transductive", "transductive sets train.transductive, which eszsl lacks"),
        ("vit_zsl,tf_vaegan", "tf_vaegan needs a frozen backbone"),
        ("f_vaegan,no_vat", "no_vat sets model.vat, which f_vaegan lacks"),
        ("decoder_features", "sets generator.feature_epochs, which transzero lacks"),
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
        return tz.losses.composite(**settings)(outputs, np.arange(6) % 3, seen, role == 1, unlabelled=role == 2)[1][
            name
        ]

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
@pytest.mark.slow
def test_optimisers_and_the_halving_schedule_are_pytorchs(name, momentum):
    import torch

    theirs = torch.tensor([1.0, -2.0], requires_grad=True)
    make = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[name]
    inertia = {"momentum": momentum} if name == "sgd" else {"betas": (momentum, 0.999)}
    reference = make([theirs], 0.01, weight_decay=0.1, **inertia)
    halving = torch.optim.lr_scheduler.MultiStepLR(reference, [10, 20, 30, 40], 0.5)
    ours, optimizer = np.float32([1, -2]), descent(name, 0.01, 0.1, momentum)
    state = optimizer.init(ours)
    for epoch in range(55):
        theirs.grad = theirs.detach() ** 3
        reference.step(), halving.step()
        updates, state = optimizer.update(ours**3, state, ours)
        ours = ours + schedule("halving", np.float32(epoch), 55) * updates
    np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-4)


@pytest.mark.parametrize("sampling", ["balanced", "weighted"])
def test_balanced_sampling_evens_out_the_classes(sampling):
    labels = np.repeat([0, 1, 2], [2000, 900, 100])
    batches = epoch_batches(np.arange(3000), labels, 30, sampling, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(labels[batches].ravel()), 1000, rtol=0.1)


@pytest.mark.slow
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
