"""fit, predict, add, describe and explain, with two tiny backbones. The second is a SigLIP that knows some names."""

import csv
import json
import shutil

import jax
import numpy as np
import pytest
from conftest import COLOURS, MIXTURES, flags, write_photo, write_siglip

import transzero_jax as tz
from transzero_jax.backbones import load_backbone, siglip
from transzero_jax.blend import learning
from transzero_jax.data.images import load_pixels

pytestmark = pytest.mark.slow
NAMES = [f"{letter * 3}ish" for letter in "abcdefghijkl"]
TABLE = {name: dict(zip(COLOURS, row.tolist(), strict=True)) for name, row in zip(NAMES, MIXTURES, strict=True)}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Nine classes have photos. The text tower gives a class's name the vector of a photo of it."""
    home = tmp_path_factory.mktemp("loop")
    for c, name in enumerate(NAMES):
        write_photo(home / f"test/{name}/0.png", MIXTURES[c], 100 + c)
        for i in range(6):
            write_photo(home / ("photos" if c < 9 else "more") / f"{name}/{i}.png", MIXTURES[c], 6 * c + i)
    rows = [["class", *COLOURS], *([name, *row.values()] for name, row in TABLE.items())]
    (home / "classes.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    language = load_backbone(str(write_siglip(home / "siglip")))
    pixels = np.stack([load_pixels(home / f"test/{name}/0.png", 16) for name in NAMES])
    looks = np.asarray(language.extract(pixels).pooled, np.float32)
    looks = (looks - looks.mean(0)) / looks.std(0).mean()

    def encode(_, texts, __):
        blank = 10 + 0.05 * np.random.default_rng(len(texts)).normal(size=(len(texts), looks.shape[1]))
        return blank + np.array([[name in text for name in NAMES] for text in texts]) @ looks

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(siglip, "encode", encode)
        yield home


@pytest.fixture(scope="module")
def small(home, settings):
    return settings | {"data.root": home / "photos", "blend.backbone": home / "siglip"}


@pytest.fixture(scope="module")
def fitted(home, small):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learning, "NEEDLESS", -np.inf)  # so that it keeps both backbones
        return tz.fit(home / "photos", home / "classes.csv", home / "run", small)


@pytest.fixture(scope="module")
def model(home, fitted):
    return tz.load(home / "run")


def labels(model, photos, classes=None):
    return [p.label for p in model.predict(photos, classes)]


def test_results_say_what_was_used_and_what_to_expect(fitted, model, home):
    expected = fitted["expected"]
    assert fitted["names"] and expected["low"] <= expected["acc"] <= expected["high"] and "Forecast" in str(fitted)
    assert len(model.backbones) == 2 and "What to do next" in (home / "run/report.html").read_text()
    scored = tz.evaluate(model, photos=home / "test")
    assert scored["acc"] == 100 and "class names used" in str(scored) and "bootstrap" in str(scored)


def test_predict_says_when_nothing_fits(command, home, model):
    one = home / "one.csv"
    one.write_text("class,red,green,blue\naaaish,1,0,0\n")
    arguments = "predict", home / "run", home / "photos/aaaish/0.png", home / "test/kkkish", "--classes", one
    _, output, log = command(*arguments, "--json")
    assert [json.loads(line)["fits"] for line in output.splitlines()] == [True, False]
    assert "drops 11 of its 12" in log and "transzero add" in log
    assert [row["fits"] for row in csv.DictReader(command(*arguments, "--csv")[1].splitlines())] == ["true", "false"]
    assert "none of these" in command(*arguments)[1].splitlines()[1]


@pytest.mark.parametrize("which", ["blend", "plain"])
def test_renamed_classes_are_known_by_their_rows(model, run, home, which):
    model = model if which == "blend" else tz.load(run)
    renamed = {
        f"x{c}": dict(zip(COLOURS, row, strict=True))
        for c, row in enumerate(model.table.values[:, [model.table.attributes.index(a) for a in COLOURS]].tolist())
    }
    ours, theirs = model.predict(home / "test", renamed, 12), model.predict(home / "test", top_k=12)
    np.testing.assert_allclose(*([[p for _, p in each.top] for each in side] for side in (ours, theirs)), atol=1e-5)


def test_add_makes_a_new_model_and_leaves_the_rest(command, refused, model, home, tmp_path):
    before = (home / "run/model/weights.safetensors").read_bytes()
    (tmp_path / "t.csv").write_text("class,red,green,blue\nblack,0,0,0\nkkkish,,,0.9\n")
    write_photo(tmp_path / "more/black/0.png", [0, 0, 0], 0)
    for i in range(3):
        write_photo(tmp_path / f"more/grey/{i}.png", [0.5, 0.5, 0.5], i)
    arguments = "add", home / "run", "--classes", tmp_path / "t.csv", "--photos", tmp_path / "more"
    assert command(*arguments, "--workdir", tmp_path / "new")[0] == 0
    assert "exists already" in refused(*arguments, "--workdir", home / "run")
    grown = tz.load(tmp_path / "new")
    assert before == (home / "run/model/weights.safetensors").read_bytes()
    assert [grown.table.cell("kkkish", colour) for colour in COLOURS] == pytest.approx([0, 1, 0.9])
    assert labels(grown, [write_photo(tmp_path / f"{x}.png", [x] * 3, 9) for x in (0, 0.5)]) == ["black", "grey"]
    old, new = (
        np.array([x for _, x in m.map(lambda *x, m=m: m.scores(m.look(*x)), home / "test")]) for m in (model, grown)
    )
    np.testing.assert_allclose(new[:, :10], old[:, :10], atol=1e-3)


def test_other_models_say_what_to_run(run, home):
    plain = tz.load(run)
    assert plain.predict(home / "test/aaaish")[0].fits is None
    assert len(plain.add({"new": TABLE["aaaish"]}).table.names) == 13
    for call in (lambda: plain.describe(home / "test"), lambda: plain.add(photos=home / "more")):
        with pytest.raises(tz.InputError, match="transzero fit"):
            call()


def test_describe(command, model, home):
    frame = model.describe([home / "test/jjjish", home / "absent.png", home / "test/kkkish"])
    yellow, cyan = frame.iloc[0], frame.iloc[2]
    assert yellow["red"] > 0.5 > cyan["red"] and cyan["blue"] > yellow["blue"] + 0.2
    assert frame.iloc[1].isna().all() and min(frame.attrs["reliability"].values()) > 0.1
    rows = list(csv.reader(command("describe", home / "run", home / "test/jjjish", "--csv")[1].splitlines()))
    assert rows[1][0] == "reliability" and list(map(float, rows[2][1:])) == pytest.approx(frame.iloc[0], abs=1e-3)
    assert "green" in command("describe", home / "run", home / "test/jjjish")[1]


def test_explain_adds_up_to_the_score_that_decided(model, home):
    explanation = model.explain(home / "test/jjjish/0.png")
    (_, first), (_, second) = explanation.top
    assert sum(explanation.shares.values()) == pytest.approx(np.log(first / second), abs=1e-3)
    assert {found.attribute for found in explanation.attributes} in ({"red"}, {"green"}, {"red", "green"})
    assert "Seen in the photo" in repr(explanation) and explanation._repr_png_().startswith(b"\x89PNG")


def test_scores_nest_in_jit(model, home):
    features = [backbone.extract(model.pixels(home / "test/jjjish/0.png")[None]) for backbone, _ in model.backbones]
    np.testing.assert_allclose(jax.jit(model.score_features)(features), model.score_features(features), atol=0.05)


def test_an_export_takes_new_names_without_the_originals(model, home, tmp_path):
    tz.export(model, tmp_path / "export", home / "test/aaaish")
    assert (tmp_path / "export/second/tokenizer.json").exists()
    assert str(home) not in (tmp_path / "export/model.json").read_text()
    expected = model.predict(home / "test/lllish", ["a lllish one", "a kkkish one"])[0]
    shutil.move(home / "siglip", tmp_path / "away")
    try:
        assert (
            tz.load(tmp_path / "export").predict(home / "test/lllish", ["a lllish one", "a kkkish one"])[0] == expected
        )
    finally:
        shutil.move(tmp_path / "away", home / "siglip")


def test_names_alone(home, small, tmp_path):
    (tmp_path / "names.txt").write_text("\n".join(NAMES[9:]))
    results = tz.fit(home / "photos", None, tmp_path / "run", small, classes=tmp_path / "names.txt")
    assert results["method"] == "blend" and results["epochs"] == 0
    alone = tz.load(tmp_path / "run")
    assert labels(alone, [home / "test" / name for name in NAMES[9:]], NAMES[9:]) == NAMES[9:]
    assert "name" in alone.explain(home / "test/jjjish/0.png").shares


def test_no_names_reads_no_name(command, refused, home, small, tmp_path, no_report):
    arguments = "fit", home / "photos", "--no-names", "--workdir", tmp_path / "run", *flags(small)
    assert "need a table" in refused(*arguments)
    code, output, _ = command(*arguments, "--attributes", home / "classes.csv")
    assert code == 0 and "no class names used" in output and not tz.load(tmp_path / "run").blend.classes.names.any()
