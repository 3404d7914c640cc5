"""SUN, AWA2 and ImageNet from their real lists, class-name vectors, and part keypoints."""

import json
import os

import numpy as np
import pytest
from conftest import MIXTURES, NAMES, SHARED, train, write_photo
from PIL import Image

import transzero_jax as tz
from transzero_jax.data.keypoints import Annotation, read_annotations
from transzero_jax.data.sources import benchmarks, xlsa17
from transzero_jax.evaluation.parts import PARTS, pcp, peak
from transzero_jax.pipeline.class_vectors import with_vectors

SHORT = {"train.epochs": 1, "train.batch_size": 500, "model.encoder_layers": 0, "model.self_attention": False}


def stand_in(paths, folder):
    """Links each path to one of a few pictures."""
    pictures = [write_photo(folder / f"{i}.png", mixture, i) for i, mixture in enumerate(MIXTURES)]
    for parent in {path.parent for path in paths}:
        parent.mkdir(parents=True, exist_ok=True)
    for i, path in enumerate(paths):
        os.link(pictures[i % len(pictures)], path)


@pytest.mark.shared
@pytest.mark.parametrize(
    ("name", "names", "tested"), [("SUN", "attributes.mat", 1440), ("AWA2", "predicates.txt", 7913)]
)
def test_a_benchmark_runs_from_its_real_files(settings, tmp_path, no_report, name, names, tested):
    real, layout, root = SHARED / "benchmarks" / name, benchmarks.BENCHMARKS[name], tmp_path / "data"
    for link, target in ((f"xlsa17/data/{name}", real), (layout.attribute_names, real / names)):
        (root / link).parent.mkdir(parents=True)
        (root / link).symlink_to(target)
    stand_in(xlsa17.read_xlsa17(name, real, [root / layout.images]).photos, tmp_path)
    data = {"data.root": root, "data.attribute_vectors": real / "attribute_vectors.npy"}
    results = train(name, settings | SHORT | data, tmp_path / "run")
    split = json.loads((tmp_path / "run/run.json").read_text())["split"]
    assert (split["test_unseen"], split["release"]) == (tested, "xlsa17, first release")
    assert 0 <= results["H"] < 20  # the pictures say nothing of the classes


@pytest.mark.shared
def test_imagenet_runs_from_its_real_lists_without_a_cache(settings, tmp_path, monkeypatch):
    lists, root = SHARED / "benchmarks/ImageNet/imagenet-testsets.json", tmp_path / "data"
    ids = json.loads(lists.read_text())
    stand_in(
        [
            root / n / f"{n}_{i}.JPEG"
            for key, count in (("train", 2), ("2-hops", 1))
            for n in ids[key]
            for i in range(count)
        ],
        tmp_path,
    )
    (root / lists.name).symlink_to(lists)
    with pytest.raises(tz.InputError, match="words.txt does not name n01440764"):
        train("imagenet", settings, tmp_path / "run", data__root=root)
    np.save(tmp_path / "classes.npy", np.random.default_rng(0).normal(size=(2549, 10)))
    monkeypatch.setenv("TRANSZERO_CACHE", str(tmp_path / "cache"))
    results = train(
        "imagenet", settings | SHORT, tmp_path / "run", data__root=root, data__class_vectors=tmp_path / "classes.npy"
    )
    assert results["H"] is None and 0 < results["hits"]["20"] < 4 and "Hit@20" in str(results)
    assert tz.load(tmp_path / "run").seen.tolist() == [True] * 1000 + [False] * 1549
    assert (tmp_path / "run/report.html").exists() and not (tmp_path / "cache/features").exists()


def test_class_vectors_keep_their_likenesses(tmp_path):
    np.save(tmp_path / "v.npy", vectors := np.random.default_rng(0).normal(size=(5, 9)))
    table, vectors = (
        with_vectors(NAMES[:5], str(tmp_path / "v.npy")),
        vectors / np.linalg.norm(vectors, axis=1)[:, None],
    )
    np.testing.assert_allclose(table.values @ table.space.basis, vectors, atol=1e-5)
    np.testing.assert_allclose(table.values.T @ table.values, np.diag(np.linalg.svd(vectors)[1] ** 2), atol=1e-5)


@pytest.mark.slow
def test_fit_with_names_alone_and_unlabelled_photos(command, settings, tmp_path, no_report):
    words = {f"{letter}ish": mixture for letter, mixture in zip("abcdefghijkl", MIXTURES, strict=True)}
    (tmp_path / "glove.txt").write_text("".join(f"{word} {' '.join(map(str, v))}\n" for word, v in words.items()))
    for i, (word, mixture) in enumerate([*words.items()][:10] * 5):
        write_photo(tmp_path / (f"photos/{word}" if word != "jish" else "loose") / f"{i}.png", mixture, i)
    (tmp_path / "names.txt").write_text("jish\n")
    small = settings | {"data.root": tmp_path / "photos", "data.class_vectors": tmp_path / "glove.txt"}
    with pytest.raises(tz.InputError, match="Every class has photos"):
        tz.fit(tmp_path / "photos", None, tmp_path / "run", small, unlabelled=tmp_path / "loose")
    results = tz.fit(
        tmp_path / "photos",
        None,
        tmp_path / "run",
        small,
        classes=tmp_path / "names.txt",
        unlabelled=tmp_path / "loose",
    )
    photos = [write_photo(tmp_path / f"{c}.png", MIXTURES[c], 0) for c in (10, 11)]
    assert results["transductive"]
    assert [p.label for p in tz.load(tmp_path / "run").predict(photos, ["Lish", "kish"])] == ["kish", "Lish"]


def test_pcp_by_hand():
    """Boxes of side 30 have IoU over 0.5 until they are 10 apart."""
    families = [family for names, _ in PARTS.values() for family in names.split()]
    keypoints = {
        "belly": (50, 50),
        "back": (50, 70),
        "left wing": (90, 90),
        "right wing": (50, 58),
        "left leg": (50, 99),
    }
    bird = Annotation(np.array([[0, 0], [30, 30]]) * np.sqrt(2), {k: np.array(v) for k, v in keypoints.items()})
    guess = dict.fromkeys(families, np.array([50, 59])) | {"leg_color": np.array([50, 80]), "wing_shape": np.zeros(2)}
    expected = {"belly": 100, "back": 0, "wing": 200 / 3, "leg": 100}  # the leg's box is shifted into the image
    assert pcp([guess], [bird], 100) == pytest.approx(expected | {"mean": np.mean(list(expected.values()))})
    assert np.abs(peak(np.float32([[0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 1, 0], [0, 0, 0]]), 60) - (30, 42)).max() < 1


def test_keypoints_follow_the_crop(tmp_path):
    from transzero_jax.data.images import load_pixels

    picture = np.zeros((100, 200, 3), np.uint8)
    picture[28:33, 118:123] = 255
    for folder in ("images", "parts"):
        (tmp_path / folder).mkdir()
    Image.fromarray(picture).save(photo := tmp_path / "images/a.png")
    files = {"images": "7 a.png", "bounding_boxes": "7 40 10 60 50", "parts/parts": "1 beak\n2 left leg\n3 tail"}
    for name, text in (files | {"parts/part_locs": "7 1 120.5 30.5 1\n7 2 10 10 1\n7 3 0 0 0"}).items():
        (tmp_path / f"{name}.txt").write_text(text)
    ((box, keypoints),) = read_annotations(tmp_path, [photo], 50, crop=True)
    x, y = keypoints.pop("beak").astype(int)
    assert load_pixels(photo, 50)[y, x].min() > 200 and not keypoints and box.tolist() == [[0, 5], [25, 30]]
