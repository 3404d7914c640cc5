import jax
import numpy as np
import pytest
from conftest import COLOURS, MIXTURES, NAMES, train, write_photo

import transzero_jax as tz
from transzero_jax.methods import Batch
from transzero_jax.methods.vaegan import VAEGAN
from transzero_jax.runs.folder import RunFolder
from transzero_jax.training.adversarial import Adversarial, reconstruction
from transzero_jax.training.step import Context

pytestmark = pytest.mark.usefixtures("no_report")
SMALL = {
    "generator.width": 32,
    "generator.batch_size": 8,
    "generator.samples": 8,
    "generator.gamma": 0.1,
    "generator.learning_rate": 5e-3,
    "generator.classifier_learning_rate": 0.05,
    "train.epochs": 30,
}


@pytest.mark.parametrize(
    ("variants", "more"),
    [("f_vaegan", {}), ("best,tf_vaegan,decoder_features", {"generator.feature_epochs": 3, "train.protocol": "fixed"})],
)
@pytest.mark.slow
def test_a_generator_teaches_unseen_classes(settings, tmp_path, variants, more):
    results = train(f"cub:{variants}", settings | SMALL | more, tmp_path / "run")
    records = RunFolder(tmp_path / "run").records()
    assert results["acc"] > 60 and tz.evaluate(tmp_path / "run")["acc"] == results["acc"]
    assert ("loss/r" in records[-1]) == (records[0]["stage"] == "final-features") == bool(more)

    model, photo = tz.load(tmp_path / "run"), write_photo(tmp_path / "a.png", MIXTURES[9], 0)
    table = {NAMES[c]: dict(zip(COLOURS, MIXTURES[c], strict=True)) for c in (11, 10, 9)}
    assert model.predict(photo, table)[0].label == next(
        c for c, _ in model.predict(photo, top_k=12)[0].top if c in table
    )
    with pytest.raises(tz.InputError, match="not for olive"):
        model.predict(photo, table | {"olive": {"red": 1, "green": 0.8, "blue": 0.3}})


@pytest.mark.slow
def test_feedback_is_trained_in_the_second_half_of_an_epoch():
    config, rng = tz.load_config("cub:tf_vaegan", SMALL), np.random.default_rng(0)
    game = Adversarial(VAEGAN(8, 4, 3, feedback=True), config.generator)
    batch = Batch(rng.random((40, 4)), rng.integers(9, size=40), np.ones(40, bool))
    state, step, moved = game.initial_state(0), jax.jit(game.step), []
    for _ in range(2):
        new, _ = step(state, batch, Context(2, {}, MIXTURES, np.arange(12) < 9), {"seed": 0})
        changed = jax.tree.map(lambda a, b: bool((a != b).any()), new.params, state.params)
        state, moved = new, [*moved, {name.split("_")[0] for name in changed if any(jax.tree.leaves(changed[name]))}]
    assert moved[0] == {"encoder", "generator", "critic", "decoder"} and moved[1] == moved[0] | {"loop"}
    assert state.opt_state["penalty"] == pytest.approx(10 / 1.1**2)


def test_the_reconstruction_term():
    d = np.random.default_rng(0).normal(size=(4, 5))
    assert reconstruction(d, 0 * d) == pytest.approx(((np.abs(d) ** 3).sum(1) / np.linalg.norm(d, axis=1)).mean())


@pytest.mark.parametrize(("name", "attributes"), [("cub", 312), ("sun", 102), ("awa2", 85)])
@pytest.mark.parametrize("kind", ["f_vaegan", "tf_vaegan"])
@pytest.mark.slow
def test_shapes_at_full_size(name, attributes, kind):
    config = tz.load_config(f"{name}:{kind}")
    game = Adversarial(VAEGAN(config.generator.width, 2048, attributes, kind == "tf_vaegan"), config.generator)

    def run(x, labels, classes):
        context = Context(2, {}, classes, None)
        state, _ = game.step(game.initial_state(0), Batch(x, labels, None), context, {"seed": 0})
        return game.classifier(state.params, x, labels, labels[:2], classes, jax.random.key(0))

    params = jax.eval_shape(run, np.zeros((320, 2048)), np.zeros(320, int), np.zeros((50, attributes)))
    assert params["softmax"]["kernel"].shape == (2048 + (4096 + attributes) * (kind == "tf_vaegan"), 50)
