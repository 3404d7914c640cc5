"""Reading and downloading CUB, SUN and AWA2."""

import dataclasses
import http.server
import shutil
import threading
import types
import zlib

import numpy as np
import pytest
from conftest import SHARED, train

import transzero_jax as tz
from transzero_jax.backbones.vectors import clean_name, name_vectors
from transzero_jax.config.settings import defaults
from transzero_jax.data.sources import benchmarks, download
from transzero_jax.pipeline.sampling import epoch_batches
from transzero_jax.pipeline.tasks import task_of

PUBLISHED = {
    "CUB": ((7057, 1764, 2967), (150, 50, 312), "attributes.txt", "001.Black_footed_Albatross", "bill shape curved"),
    "SUN": ((10320, 2580, 1440), (645, 72, 102), "attributes.mat", "a/abbey", "sailing boating"),
    "AWA2": ((23527, 5882, 7913), (40, 10, 85), "predicates.txt", "antelope", "black"),
}


def read(name, root):
    return task_of(defaults("transzero") | {"data.source": name, "data.root": str(root)})


@pytest.mark.shared
@pytest.mark.parametrize("name", PUBLISHED)
def test_real_split_files(name, tmp_path):
    photos, sizes, names, first_folder, first_attribute = PUBLISHED[name]
    real, layout = SHARED / "benchmarks" / name, benchmarks.BENCHMARKS[name]
    for link, target in ((f"xlsa17/data/{name}", real), (layout.attribute_names, real / names)):
        (tmp_path / link).parent.mkdir(parents=True)
        (tmp_path / link).symlink_to(target)
    (tmp_path / layout.images).mkdir(parents=True)
    task = read(name, tmp_path)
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
    """CUB's two archives, in miniature, on a loopback server that sends `most` bytes a request, or its `errors`."""
    state = types.SimpleNamespace(folder=tmp_path / "served", most=10**9, ranges=True, errors=[], starts=[])
    shutil.make_archive(state.folder / "xlsa17", "zip", benchmark, "xlsa17")
    shutil.move(shutil.make_archive(tmp_path / "cub", "gztar", benchmark / "CUB"), state.folder / "CUB_200_2011.tgz")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if state.errors and (status := state.errors.pop(0)):
                return self.send_error(status)
            content = (state.folder / self.path[1:]).read_bytes()
            tag = f'"{zlib.crc32(content)}"'
            resumes = state.ranges and self.headers["If-Range"] == tag
            state.starts.append(start := int(self.headers["Range"][6:-1]) if resumes else 0)
            self.send_response(206 if resumes else 200)
            self.send_header("Content-Length", str(len(content) - start))
            self.send_header("ETag", tag)
            self.end_headers()
            self.wfile.write(content[start : start + state.most])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        cub, address = benchmarks.BENCHMARKS["CUB"], f"http://127.0.0.1:{server.server_port}/"
        archives = [dataclasses.replace(a, url=address + a.url.rpartition("/")[2], md5=None) for a in cub.archives]
        monkeypatch.setitem(benchmarks.BENCHMARKS, "CUB", dataclasses.replace(cub, archives=archives))
        monkeypatch.setattr(benchmarks, "SPLITS", address + "xlsa17.zip")
        monkeypatch.setattr(download, "PAUSES", (0, 0))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state
        server.shutdown()


def assert_whole(root):
    task = read("CUB", root)
    assert len(task.photos) == 72 and all(photo.is_file() for photo in task.photos)


def test_a_download_that_breaks_is_tried_again_from_where_it_broke(served, tmp_path):
    served.most, served.errors = 20_000, [503]
    assert_whole(tmp_path / "data")
    assert served.starts[:5] == [0, 0, 20_000, 40_000, 60_000]
    assert sorted(path.name for path in (tmp_path / "data").iterdir()) == ["CUB", "xlsa17"]
    shutil.rmtree(served.folder)
    assert_whole(tmp_path / "data")


@pytest.mark.parametrize("change", ["nothing", "the file", "no ranges"])
def test_a_later_run_goes_on_with_a_download(served, tmp_path, benchmark, change):
    served.most, served.errors = 100, [0, 503, 503]
    with pytest.raises(tz.InputError, match=r"go on from 100 bytes.* save http://127.0.0.1:\d+/xlsa17.zip as "):
        read("CUB", tmp_path / "data")
    served.most, served.ranges = 10**9, change != "no ranges"
    if change == "the file":
        shutil.make_archive(served.folder / "xlsa17", "zip", benchmark)
    assert_whole(tmp_path / "data")
    assert served.starts[1] == (100 if change == "nothing" else 0)


def test_download_survives_interrupted_unpacking(served, tmp_path, monkeypatch):
    def interrupted(packed, folder, archive):
        (folder / "xlsa17/data/CUB").mkdir(parents=True)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(download, "_unpack", interrupted)
        read("CUB", tmp_path / "data")
    assert_whole(tmp_path / "data")
    assert len(served.starts) == 2


def test_archives_fetched_by_hand_are_used_and_kept(served, tmp_path):
    root = served.folder.rename(tmp_path / "data")
    (root / "CUB").mkdir()
    (root / "CUB/attributes.txt").write_text("mine\nalso mine\nmine too\n")
    assert_whole(root)
    assert (root / "xlsa17.zip").exists() and (root / "CUB/attributes.txt").read_text().startswith("mine")


def test_a_damaged_archive_is_named(served, tmp_path):
    (served.folder / "xlsa17.zip").write_text("<html>Not found</html>")
    with pytest.raises(tz.InputError, match="xlsa17.zip is damaged"):
        read("CUB", tmp_path / "data")


def test_all_broken_photos_of_a_benchmark_are_named_at_once(settings, benchmark, tmp_path):
    root = shutil.copytree(benchmark, tmp_path / "data")
    for name in ("class a/1.png", "class k/2.png"):
        (root / "CUB/CUB_200_2011/images" / name).write_text(name)
    with pytest.raises(tz.InputError, match="2 photos cannot be used.*class a/1.png.*class k/2.png"):
        train("cub:eszsl", settings, tmp_path / "run", data__root=root)
