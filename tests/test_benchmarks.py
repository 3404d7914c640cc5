"""Reading and downloading CUB, SUN and AWA2."""

import dataclasses
import functools
import http.server
import shutil
import threading

import numpy as np
import pytest
from conftest import SHARED

import transzero_jax as tz
from transzero_jax.backbones.vectors import clean_name, name_vectors
from transzero_jax.data.sources import download, xlsa17
from transzero_jax.pipeline.sampling import epoch_batches

PUBLISHED = {
    "CUB": ((7057, 1764, 2967), (150, 50, 312), "attributes.txt", "001.Black_footed_Albatross", "bill shape curved"),
    "SUN": ((10320, 2580, 1440), (645, 72, 102), "attributes.mat", "a/abbey", "sailing boating"),
    "AWA2": ((23527, 5882, 7913), (40, 10, 85), "predicates.txt", "antelope", "black"),
}


@pytest.mark.shared
@pytest.mark.parametrize("name", PUBLISHED)
def test_real_split_files(name, tmp_path):
    photos, sizes, names, first_folder, first_attribute = PUBLISHED[name]
    real, layout = SHARED / "benchmarks" / name, xlsa17.BENCHMARKS[name]
    for link, target in ((f"xlsa17/data/{name}", real), (layout.attribute_names, real / names)):
        (tmp_path / link).parent.mkdir(parents=True)
        (tmp_path / link).symlink_to(target)
    (tmp_path / layout.images).mkdir(parents=True)
    task = xlsa17.read_benchmark(name, tmp_path)
    split, seen = task.split, task.seen(task.split)
    assert (len(split.train), len(split.test_seen), len(split.test_unseen)) == photos
    assert (seen.sum(), (~seen).sum(), len(task.table.attributes)) == sizes
    assert task.photos[0].parent == tmp_path / layout.images / first_folder
    assert clean_name(task.table.attributes[0]) == first_attribute and task.table.values.min() == 0

    folds = task.folds(3)
    np.testing.assert_array_equal(folds[0].test_unseen, task.validation[1])
    for fold in folds:
        assert sorted([*fold.train, *fold.test]) == sorted(split.train)
        assert not np.intersect1d(np.concatenate([fold.train, fold.test]), split.test).size
        assert not np.intersect1d(task.labels[fold.train], task.labels[fold.test_unseen]).size


def test_batches():
    labels = np.repeat(np.arange(40), np.arange(40) + 1)
    photos = np.arange(len(labels))
    shuffled = epoch_batches(photos, labels, 50, "shuffled", np.random.default_rng(0))
    assert shuffled.shape == (16, 50) and len(set(shuffled.flat)) == 800
    assert (shuffled != epoch_batches(photos, labels, 50, "shuffled", np.random.default_rng(1))).any()
    for size, classes, each in ((50, 40, 1), (100, 40, 2), (16, 16, 1)):
        for batch in epoch_batches(photos, labels, size, "balanced", np.random.default_rng(0)):
            assert np.unique(labels[batch], return_counts=True)[1].tolist() == [each] * classes


@pytest.mark.parametrize("header", ["", "4 2\n"])
def test_word_vector_files(tmp_path, header):
    (tmp_path / "words.txt").write_text(header + "bill 1 0\ncurved 0 2\nOld 5 5\nworld 1 1\nbill name@x.org 9 9\n")
    vectors = name_vectors(str(tmp_path / "words.txt"), ["has_bill_shape::curved_(up_or_down)", "oldworld"])
    assert vectors.tolist() == [[1, 2], [6, 6]]
    with pytest.raises(tz.InputError, match="words.txt has no word of these names: zebra"):
        name_vectors(str(tmp_path / "words.txt"), ["bill", "zebra"])


@pytest.fixture
def served(benchmark, tmp_path, monkeypatch):
    """CUB's two archives, in miniature, on a loopback server."""
    folder = tmp_path / "served"
    shutil.make_archive(folder / "xlsa17", "zip", benchmark, "xlsa17")
    shutil.move(shutil.make_archive(folder / "cub", "gztar", benchmark / "CUB"), folder / "CUB_200_2011.tgz")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            output.write(source.read(100 if (folder / "drop the connection").exists() else -1))

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        cub, address = xlsa17.BENCHMARKS["CUB"], f"http://127.0.0.1:{server.server_port}/"
        archives = [dataclasses.replace(a, url=address + a.url.rpartition("/")[2], checksum=None) for a in cub.archives]
        monkeypatch.setitem(xlsa17.BENCHMARKS, "CUB", dataclasses.replace(cub, archives=archives))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def assert_whole(root):
    task = xlsa17.read_benchmark("CUB", root)
    assert len(task.photos) == 72 and all(photo.is_file() for photo in task.photos)


def test_download_survives_a_dropped_connection(served, tmp_path):
    (served / "drop the connection").touch()
    with pytest.raises(tz.InputError, match=r"save http://127.0.0.1:\d+/xlsa17.zip as .*data/xlsa17.zip"):
        xlsa17.read_benchmark("CUB", tmp_path / "data")
    (served / "drop the connection").unlink()
    assert_whole(tmp_path / "data")
    assert sorted(path.name for path in (tmp_path / "data").iterdir()) == ["CUB", "xlsa17"]
    shutil.rmtree(served)
    assert_whole(tmp_path / "data")


def test_download_survives_interrupted_unpacking(served, tmp_path, monkeypatch):
    def interrupted(packed, folder):
        (folder / "xlsa17/data/CUB").mkdir(parents=True)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(download, "_unpack", interrupted)
        xlsa17.read_benchmark("CUB", tmp_path / "data")
    assert_whole(tmp_path / "data")


def test_archives_fetched_by_hand_are_used_and_kept(served, tmp_path):
    root = served.rename(tmp_path / "data")
    (root / "CUB").mkdir()
    (root / "CUB/attributes.txt").write_text("mine\nalso mine\nmine too\n")
    assert_whole(root)
    assert (root / "xlsa17.zip").exists() and (root / "CUB/attributes.txt").read_text().startswith("mine")


def test_a_damaged_archive_is_named(served, tmp_path):
    (served / "xlsa17.zip").write_text("<html>Not found</html>")
    with pytest.raises(tz.InputError, match="xlsa17.zip is damaged"):
        xlsa17.read_benchmark("CUB", tmp_path / "data")
