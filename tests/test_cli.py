"""The command, and what it says of mistakes."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import COLOURS, MIXTURES, NAMES, ROOT, edit_mat, flags, write_photo

IMAGES = "CUB/CUB_200_2011/images"


def test_importing_and_help_load_no_backend():
    program = """
import contextlib, sys, transzero_jax.cli
with contextlib.suppress(SystemExit):
    transzero_jax.cli.main(["predict", "--help"])
assert not {"jax", "numpy", "absl"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True)
    assert "--classes" in done.stdout


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.train.epoch=3", "no key 'train.epoch'. Did you mean 'train.epochs'?"),
        ("--config.train.epochs=many", "Give a whole number"),
        ("--config.train.epochs=0", "train.epochs cannot be 0"),
        ("--config.train.protocol=fixd", "Did you mean 'fixed'?"),
        ("--config.model.heads=3", "does not divide"),
        ("--config=cub:bset", "no variant 'bset'"),
        ("--config=configs/cbu.py", "neither a config file nor a shipped config"),
        ("--config.data.root=/no/such/folder", "/no/such/folder is not a folder"),
        ("--config.data.attribute_vectors=absent.npy", "absent.npy does not exist"),
        ("--config.backbone.name=/no/such/folder", "/no/such/folder is not a folder"),
        ("--epochs=3", "unrecognized arguments"),
    ],
)
def test_mistaken_flags(refused, settings, tmp_path, flag, message):
    assert message in refused("train", "--config=cub", f"--workdir={tmp_path}/run", *flags(settings), flag)
    assert not (tmp_path / "run").exists()


def splits(**changes):
    return lambda root: edit_mat(root / "xlsa17/data/CUB/att_splits.mat", **changes)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: (root / IMAGES / "class l/2.png").write_text("x"), "class l/2.png is not a JPEG"),
        (lambda root: (root / IMAGES / "class a/2.png").unlink(), "class a/2.png cannot be read"),
        (splits(test_seen_loc=lambda m: np.append(m["test_seen_loc"], [2])), "att_splits.mat: the splits overlap"),
        (
            splits(
                test_unseen_loc=lambda m: np.append(m["test_unseen_loc"], [1]),
                test_seen_loc=lambda m: m["test_seen_loc"][1:],
            ),
            "class a are both seen and unseen",
        ),
        (splits(att=lambda m: m["att"][:, 1:]), "for each of the 12 classes"),
        (splits(att=lambda m: m["att"][1:]), "attributes.txt names 3 attributes"),
        (splits(trainval_loc=lambda m: m["trainval_loc"] + 99), "and must lie in 1 to 72"),
        (lambda root: np.save(root / "vectors.npy", np.ones((4, 6))), "vectors.npy has shape (4, 6)"),
        (lambda root: (root / "xlsa17/data/CUB/res101.mat").write_text("x"), "res101.mat cannot be read"),
    ],
)
def test_faulty_data_is_refused_before_training(refused, settings, benchmark, tmp_path, damage, message):
    damage(root := shutil.copytree(benchmark, tmp_path / "data"))
    moved = flags(settings | {"data.root": root, "data.attribute_vectors": root / "vectors.npy"})
    assert message in refused("train", "--config=cub", f"--workdir={tmp_path}/run", *moved)
    assert not (tmp_path / "run/config.json").exists()


def write_table(path, names, rows, header=COLOURS):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["class", *header], *([n, *row] for n, row in zip(names, rows, strict=True))])
    return path


def test_predict_new_classes_and_outlive_a_broken_photo(command, run, tmp_path):
    names = ["=1+1", "<b>cyan</b>", "$a_b$"]
    table = write_table(tmp_path / "new.csv", names, MIXTURES[9:, ::-1], ["BLUE", "green", "Red"])
    for i in range(3):
        write_photo(tmp_path / f"photos/{i}.png", MIXTURES[9 + i], i)
    (tmp_path / "photos/1b.jpg").write_text("x")

    code, output, errors = command("predict", run, tmp_path / "photos", "--classes", table, "--json")
    lines = [json.loads(line) for line in output.splitlines()]
    assert [line["label"] for line in lines] == names and lines[0]["image"].endswith("0.png")
    assert sum(guess["probability"] for guess in lines[0]["top"]) == pytest.approx(1)
    assert code == 1 and errors.count("error: ") == 1 and "1b.jpg is not a JPEG" in errors

    code, output, _ = command("predict", run, tmp_path / "photos/*.png", "--classes", table, "--csv", "--top-k=2")
    assert code == 0 and [row["label"] for row in csv.DictReader(io.StringIO(output))] == ["'=1+1", *names[1:]]

    code, output, _ = command(
        "explain", run, tmp_path / "photos/2.png", "--classes", table, "--output", tmp_path / "a.svg"
    )
    assert code == 0 and output.startswith("$a_b$ (")
    drawn = (tmp_path / "a.svg").read_text()
    assert "$a_b$" in drawn.replace("\\", "") and "Oblique" not in drawn  # mathematics would be slanted


def test_evaluate_on_a_folder(command, run, tmp_path):
    for i, label in enumerate([0, 0, 1]):  # the second photo is mislabelled
        write_photo(tmp_path / f"photos/new_{label}/{i}.png", MIXTURES[9 + min(i, 1)], i)
    table = write_table(tmp_path / "new.csv", ["new 0", "new 1"], MIXTURES[9:11])
    results = json.loads(command("evaluate", run, "--photos", tmp_path / "photos", "--classes", table, "--json")[1])
    assert results["acc"] == 75 and results["S"] is None


def test_an_export_stands_alone(command, refused, run, benchmark, backbone, tmp_path):
    photos = benchmark / IMAGES / "class k"
    assert command("export", run, tmp_path / "out", "--photos", photos)[0] == 0
    assert "exists already" in refused("export", run, tmp_path / "out")
    assert len((tmp_path / "out/attribute_scores.csv").read_text().splitlines()) == 7
    expected = command("predict", run, photos, "--json")[1]
    away = backbone.rename(backbone.with_name("away"))
    try:
        assert "is not a folder" in refused("predict", run, photos)
        predict = [
            sys.executable,
            "-c",
            "from transzero_jax.cli import main; main()",
            "predict",
            tmp_path / "out",
            photos,
            "--json",
        ]
        fresh = os.environ | {"TRANSZERO_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
        assert subprocess.run(predict, cwd=ROOT, env=fresh, capture_output=True, text=True).stdout == expected
    finally:
        away.rename(backbone)


def test_a_model_that_cannot_be_opened(refused, run, tmp_path):
    assert "holds no model" in refused("predict", tmp_path, "a.jpg")
    model = shutil.copytree(run / "model", tmp_path / "model")
    stored = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(stored | {"backbone": stored["backbone"] | {"fingerprint": "0"}}))
    assert "has changed since" in refused("predict", model, "a.jpg")
    (model / "model.json").write_text(json.dumps(stored | {"format": 99}))
    assert "Upgrade transzero_jax" in refused("predict", model, "a.jpg")


@pytest.fixture
def own(tmp_path, settings):
    """The least that `fit` promises to work with: five classes of five photos."""
    for i in range(25):
        write_photo(
            tmp_path / f"photos/{NAMES[i // 5].upper().replace(' ', '_')}/day {i % 2}/{i}.PNG", MIXTURES[i // 5], i
        )
    (tmp_path / "photos/.DS_Store").touch()
    np.save(tmp_path / "vectors.npy", np.random.default_rng(0).normal(size=(4, 6)))
    table = write_table(
        tmp_path / "t.csv", [*NAMES, "twin"], np.c_[MIXTURES[[*range(12), 11]], np.zeros(13)], [*COLOURS, "shiny"]
    )
    small = flags(settings | {"data.root": tmp_path / "photos", "data.attribute_vectors": tmp_path / "vectors.npy"})
    return ["fit", tmp_path / "photos", "--attributes", table, "--workdir", tmp_path / "run", *small]


def test_fit(command, own, tmp_path):
    code, output, errors = command(*own)
    assert code == 0 and "Validation estimate" in output and (tmp_path / "run/report.html").exists()
    assert "'class l' = 'twin'" in errors and "'shiny' never varies" in errors
    photo = write_photo(tmp_path / "new.png", MIXTURES[1], 99)
    table = write_table(tmp_path / "new.csv", ["mint", "plum"], [[0, 1, 0.2, 0], [1, 0, 1, 0]], [*COLOURS, "shiny"])
    assert json.loads(command("predict", tmp_path / "run", photo, "--classes", table, "--json")[1])["label"] == "mint"


def test_fit_names_a_folder_without_a_row(refused, own, tmp_path):
    write_photo(tmp_path / "photos/twinn/0.png", [0, 0, 0], 0)
    line = refused(*own)
    assert "t.csv has no row for 'twinn'" in line and "Did you mean 'twin'?" in line
