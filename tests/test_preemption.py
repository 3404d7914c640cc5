"""Kills, a full disk, and run folders in a bucket."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import types
from pathlib import Path

import pytest
from conftest import MIXTURES, ROOT, assert_same_model, at_step, flags, sigterm, train, write_photo

import transzero_jax as tz
from transzero_jax.files import cache_home
from transzero_jax.training import callbacks

pytestmark = pytest.mark.usefixtures("no_report")
# Imports once, and forks a run for each line that it reads. It saves after every step, so kills meet saves.
FORKER = """
import os, sys
import orbax.checkpoint, scipy.io, scipy.optimize
import transzero_jax.cli, transzero_jax.report, transzero_jax.api
transzero_jax.training.callbacks.SAVE_SECONDS, transzero_jax.report.write_report = 0, lambda *_: None
for _ in sys.stdin:
    if not (child := os.fork()):
        os.dup2(2, 1)
        os._exit(transzero_jax.cli.main())
    print(child, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.slow
def test_twenty_kills_change_no_bit(run, settings, tmp_path):
    """Each kill comes a random moment after the run's next write: to the feature cache, or to a checkpoint."""
    folder, cache, rng = tmp_path / "run", tmp_path / "cache", random.Random(0)
    command = [sys.executable, "-c", FORKER, "train", "--config=cub:best", f"--workdir={folder}", *flags(settings)]
    compiled = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "compiled"), "TRANSZERO_CACHE": str(cache)}
    compiled["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

    def written():
        return {*cache.glob("features/*/*"), *folder.glob("checkpoints/*/[0-9]*")}

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | compiled, **pipes) as forker:
        for kill in range(21):
            before, deadline = written(), time.monotonic() + 100
            print(file=forker.stdin, flush=True)
            child = int(forker.stdout.readline())
            if kill < 20:
                while written() <= before:
                    assert time.monotonic() < deadline
                    time.sleep(0.001)
                time.sleep(rng.uniform(0, 0.002 if kill < 3 else 0.08))
                os.kill(child, signal.SIGKILL)
            assert int(forker.stdout.readline()) == (-signal.SIGKILL if kill < 20 else 0)
    assert_same_model(run, folder)


def test_a_full_disk_is_named_and_costs_nothing(run, settings, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(tz.InputError, match="the disk is full"):
        patch.setattr(callbacks, "SAVE_SECONDS", 0)
        at_step(patch, 2, lambda: patch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=9999)))
        train("cub:best", settings, tmp_path)
    assert (tmp_path / "checkpoints/validation-1/2").is_dir()
    train("cub:best", settings, tmp_path)
    assert_same_model(run, tmp_path)


@pytest.mark.slow
def test_a_run_in_a_bucket_resumes_on_a_new_machine(run, settings, bucket, tmp_path, monkeypatch):
    url, photo = "gs://bucket/run", write_photo(tmp_path / "a.png", MIXTURES[9], 0)
    with monkeypatch.context() as patch, pytest.raises(tz.Preempted):
        at_step(patch, 14, sigterm)
        train("cub:best", settings, url)
    shutil.rmtree(cache_home() / "checkpoints")
    with pytest.raises(tz.InputError, match="gs://bucket/run holds a run with seed=0"):
        train("cub:best", settings, url, seed=1)
    with monkeypatch.context() as patch:
        at_step(patch, 21, lambda: pytest.fail("it started again from the beginning"))
        train("cub:best", settings, url)
    assert_same_model(run, bucket / "run")
    tz.export(url, "gs://bucket/export")
    assert tz.load("gs://bucket/export").predict(photo) == tz.load(run).predict(photo) and not Path("gs:").exists()
    assert tz.load(url).predict(photo) == tz.load(run).predict(photo)


def test_of_two_runs_in_one_bucket_the_older_stops(settings, bucket, monkeypatch):
    at_step(monkeypatch, 1, lambda: (bucket / "shared/.owner").write_text("another"))
    with pytest.raises(tz.InputError, match="taken over by a newer run"):
        train("cub:best", settings, "gs://bucket/shared")
    assert not (bucket / "shared/checkpoints").exists()


def test_a_run_records_what_made_it(run):
    started = json.loads((run / "run.json").read_text())
    assert started["split"]["train"] == 45 and started["versions"]["transzero_jax"] == tz.__version__
    if (ROOT / ".git").exists():
        assert started["commit"][:40] == subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True)[:40]
