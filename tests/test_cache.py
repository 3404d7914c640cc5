import os
import shutil
import types

import numpy as np
import pytest
from conftest import write_backbone, write_photo

import transzero_jax as tz
from transzero_jax.backbones import load_backbone
from transzero_jax.parallel import devices
from transzero_jax.pipeline.cache import FeatureCache
from transzero_jax.pipeline.loaders import cached_loader, live_loader


@pytest.fixture
def cache(tmp_path, backbone, monkeypatch):
    monkeypatch.setenv("TRANSZERO_CACHE", str(tmp_path / "cache"))
    photos = [write_photo(tmp_path / f"{i}.bmp", [i / 10, 0, 1], i) for i in range(10)]
    return FeatureCache(photos, load_backbone(str(backbone)), 16)


def assert_right(cache):
    order = np.array([7, 0, 9, 3])
    for cached, live in zip(
        cached_loader(cache)(order), live_loader(cache.photos, cache.backbone, 16)(order), strict=True
    ):
        assert cached.dtype == np.float16
        np.testing.assert_array_equal(cached, live)


def test_a_batch_that_is_held_is_not_overwritten_by_later_ones(cache):
    load, rng = cached_loader(cache), np.random.default_rng(0)
    whole, held = np.array(cache.read(np.arange(10)).regions), []
    for _ in range(50):
        rows = rng.permutation(10)[:4]
        held = [*held[rng.integers(3) :], (rows, load(rows).regions), (rows[1:], cache.read(rows).regions[1:])]
        for own, regions in held:
            np.testing.assert_array_equal(regions, whole[own])


def test_the_key_is_the_weights_the_size_and_the_bytes(cache, tmp_path):
    assert_right(cache)
    moved = [shutil.copy(photo, photo.with_suffix(".copy")) for photo in cache.photos]
    assert FeatureCache(moved, cache.backbone, 16).missing() == []
    assert len(FeatureCache(cache.photos, cache.backbone, 20).missing()) == 10
    assert (
        len(FeatureCache(cache.photos, load_backbone(str(write_backbone(tmp_path / "b", seed=1))), 16).missing()) == 10
    )

    before = cache.photos[3].stat()
    os.utime(write_photo(cache.photos[3], [1, 1, 0], 0), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cache.photos[3].stat().st_size == before.st_size
    edited = FeatureCache(cache.photos, cache.backbone, 16)
    assert edited.missing() == [3]
    assert_right(edited)


def test_an_interrupted_extraction_resumes(cache, monkeypatch):
    write = cache._write

    def write_then_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cache, "_write", write_then_stop)
        cache.fill()
    assert cache.missing() == list(range(8, 10))
    assert_right(cache)


def test_a_cut_file_is_never_read_and_is_made_again(cache):
    cache.fill()
    os.truncate(cache.path(7), 100)
    with pytest.raises(tz.InputError, match="cut short"):
        cache.read(np.array([7]))
    assert_right(cache)


def test_the_disk_is_checked_first(cache, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=100))
    with pytest.raises(tz.InputError, match="set TRANSZERO_CACHE"):
        cache.fill()
    assert len(cache.missing()) == 10


def test_features_that_fit_are_held_on_the_device(cache, monkeypatch):
    monkeypatch.setattr(devices, "memory", lambda: (10**9, 10**9))
    load, order = cached_loader(cache), np.array([7, 0, 9, 3])
    expected = cache.read(order)
    shutil.rmtree(cache.folder)
    for held, read in zip(load(order), expected, strict=True):
        np.testing.assert_array_equal(held, read)
