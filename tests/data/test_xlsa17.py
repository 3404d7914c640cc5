"""Sets in the xlsa17 layout, saved as people save them."""

import shutil

import h5py
import numpy as np
import pytest
import scipy.io
from conftest import MIXTURES, NAMES

import transzero_jax as tz
from transzero_jax.config.settings import defaults
from transzero_jax.pipeline.tasks import task_of

LABELS, NUMBERS = np.divmod(np.arange(72), 6)
FEATURES = np.abs(MIXTURES[LABELS] @ np.eye(3, 5) + np.random.default_rng(0).normal(0.3, 0.03, (72, 5)))
FILES = [f"{NAMES[label]}/{number}.png" for label, number in zip(LABELS, NUMBERS, strict=True)]
LISTS = {
    "trainval_loc": (LABELS < 9) & (NUMBERS > 0),
    "train_loc": (LABELS < 6) & (NUMBERS > 0),
    "val_loc": (LABELS >= 6) & (LABELS < 9) & (NUMBERS > 0),
    "test_seen_loc": (LABELS < 9) & (NUMBERS == 0),
    "test_unseen_loc": LABELS >= 9,
}
OFFICIAL = {key: np.flatnonzero(mask)[:, None] + 1.0 for key, mask in LISTS.items()} | {
    "att": MIXTURES.T,
    "allclasses_names": np.array(NAMES, object)[:, None],
    "image_files": np.array([f"/BS/data/Flowers/jpg/{file}" for file in FILES], object)[:, None],
    "labels": LABELS[:, None] + 1.0,
    "features": FEATURES.T,
}


def save_73(path, content):
    """As MATLAB's `save -v7.3` does: axes reversed, text as UTF-16 codes, and cells as references."""
    with h5py.File(path, "w", userblock_size=512) as file:

        def put(name, value):
            kind = "char" if isinstance(value, str) else "cell" if value.dtype == object else "double"
            if kind == "char":
                value = np.frombuffer(value.encode("utf-16-le"), "<u2")[None]
            elif kind == "cell":
                value = np.array([[put(f"#refs#/{name}{i}", x)] for i, x in enumerate(value.flat)], h5py.ref_dtype)
            file.create_dataset(name, data=value.T).attrs["MATLAB_class"] = np.bytes_(kind)
            return file[name].ref

        for name, value in content.items():
            put(name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.fixture
def write(tmp_path, benchmark):
    """Writes the set with some entries changed, or left out as None, and gives the settings that name it."""

    def call(save=scipy.io.savemat, name="FLO", **changes):
        (folder := tmp_path / "xlsa17/data" / name).mkdir(parents=True)
        shutil.copytree(benchmark / "CUB/CUB_200_2011/images", tmp_path / name / "jpg")
        content = {key: value for key, value in (OFFICIAL | changes).items() if value is not None}
        listing = {key: content.pop(key) for key in ("image_files", "labels", "features") if key in content}
        save(folder / "res101.mat", listing)
        save(folder / "att_splits.mat", content)
        return {"data.root": str(tmp_path), "data.name": name}

    return call


def read(settings, backbone="none"):
    return task_of(defaults("transzero") | settings | {"backbone.name": backbone})


WAYS = {
    "official": {},
    "MATLAB 7.3": {"save": save_73},
    "padded strings": {
        "allclasses_names": np.array([name.ljust(12) for name in NAMES]),
        "image_files": np.array([f"jpg/{file}".ljust(30) for file in FILES]),
    },
    "Windows paths": {"image_files": np.array([f"D:\\jpg\\{file}".replace("/", "\\") for file in FILES], object)},
    "no class names": {"allclasses_names": None},
    "no validation lists": {"train_loc": None, "val_loc": None},
    "signed vectors": {"att": MIXTURES.T - 0.5},
    "a row for each thing": {"att": MIXTURES, "features": FEATURES, "labels": LABELS.astype(np.uint8) + 1},
    "masks": LISTS,
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_saving(write, tmp_path, way):
    settings = write(**WAYS[way])
    features, photos = read(settings), read(settings, "a backbone")
    for task in (features, photos):
        assert task.table.names == tuple(NAMES) and task.labels.tolist() == LABELS.tolist()
        np.testing.assert_array_equal(task.table.matrix, MIXTURES - 0.5 * (way == "signed vectors"))
        for part, key in (("train", "trainval"), ("test_seen",) * 2, ("test_unseen",) * 2):
            np.testing.assert_array_equal(getattr(task.split, part), np.flatnonzero(LISTS[f"{key}_loc"]))
        held_out = set(LABELS[task.folds(1)[0].test_unseen])
        assert held_out < set(range(9)) and (held_out == {6, 7, 8} or way == "no validation lists")
    np.testing.assert_allclose(features.features[1], FEATURES, rtol=1e-6)
    assert photos.photos == [tmp_path / "FLO/jpg" / file for file in FILES] and len(photos.attribute_vectors) == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trainval_loc": np.arange(54)}, "trainval_loc counts from 0.* Add 1 to every list"),
        ({key: np.flatnonzero(mask) for key, mask in LISTS.items()}, "counts from 0"),
        ({"labels": LABELS}, "labels counts from 0.* Add 1 to the labels"),
        ({"test_unseen_loc": np.arange(55, 99)}, "must lie in 1 to 72"),
        ({"features": None}, "has no features. Name a backbone"),
        ({"features": FEATURES[:9]}, "features has shape"),
        ({"att": MIXTURES.T * np.nan}, "att has values that are not finite"),
    ],
)
def test_faults_name_their_cause(write, changes, message):
    with pytest.raises(tz.InputError, match=message):
        read(write(**changes))


def test_a_misspelt_name_gets_the_nearest(write):
    with pytest.raises(tz.InputError, match="no data set 'FLOW'.* Did you mean 'FLO'"):
        read(write() | {"data.name": "FLOW"})


def test_in_the_authors_sets_only_the_marks_for_unknown_become_zero(write):
    marked = np.where(np.arange(36).reshape(12, 3) == 1, -1, MIXTURES)
    np.testing.assert_array_equal(read(write(name="AWA2", att=marked.T)).table.matrix, MIXTURES)
    np.testing.assert_array_equal(read(write(name="CUB", att=MIXTURES.T - 0.5)).table.matrix, MIXTURES - 0.5)


def test_features_alone_train_with_no_photos(write, tmp_path):
    settings = write(image_files=None) | {"backbone.name": "none"}
    shutil.rmtree(tmp_path / "FLO")
    results = tz.train_and_evaluate(tz.load_config("cub:eszsl", settings), tmp_path / "run", report=False)
    assert results["acc"] == tz.evaluate(tmp_path / "run")["acc"] == 100 and results["data"].startswith("FLO in ")
    with pytest.raises(tz.InputError, match="attends to a photo's regions"):
        tz.train_and_evaluate(tz.load_config("cub", settings), tmp_path / "other")
