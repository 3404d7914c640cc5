"""The same run on one device, on many, and on two hosts."""

import os
import socket
import subprocess
import sys
import threading
import types

import jax
import numpy as np
import pytest
from conftest import NO_REPORT, ROOT, flags, launch, losses, train
from safetensors.numpy import load_file

from transzero_jax.nn import cpu
from transzero_jax.parallel import devices, hosts
from transzero_jax.pipeline import loaders
from transzero_jax.runs.checkpoints import Checkpoints
from transzero_jax.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_report")
# Ten photos do not divide by four or eight, so this also checks padding, dropout and the batch-coupled loss.
PAPER = {"train.protocol": "paper", "train.epochs": 2, "train.learning_rate": 0.003}
PAPER |= {"model.encoder_layers": 0, "model.self_attention": False}  # which halves the compiling
LONGER = PAPER | {"train.epochs": 12, "model.dropout": 0.2}
# Each of these is a file for --import, which makes something happen in a host's process.
AT_STEP = """
import itertools, os, signal
from transzero_jax.training.dispatch import Dispatcher
advance, steps = Dispatcher.advance, itertools.count(1)
Dispatcher.advance = lambda *a: (next(steps) == {step} and os.kill(os.getpid(), signal.{signal}), advance(*a))[1]
"""
# A collective waits 30 s for a host, and so does the end of the job.
SLOW = """
import itertools, time
from transzero_jax.runs.checkpoints import Checkpoints
from transzero_jax.training import callbacks, protocol
read, reads, commit = protocol.task_of, itertools.count(), Checkpoints._commit
protocol.task_of = lambda *a: (next(reads) or time.sleep(50), read(*a))[1]
Checkpoints._commit = lambda *a: (time.sleep(45), commit(*a))[1]
callbacks.SAVE_SECONDS = 1e9
"""
# Features are held on the devices, and a call takes three steps. An epoch's four leave a short last call.
AS_AN_ACCELERATOR = """
import jax
from transzero_jax.parallel import devices
from transzero_jax.pipeline import loaders
devices.for_device = lambda on_cpu, _: 3 if on_cpu == 1 else on_cpu
devices.memory = lambda: (10**9, 10**9)
held_loader = loaders.held_loader
def checked(*arguments):
    loader = held_loader(*arguments)
    held = loader.finish.args[0].regions
    assert sum(shard.data.size for shard in held.addressable_shards) == held.size
    open({mark!r}, "w").close()
    return loader
loaders.held_loader = checked
"""
# A trial's first step waits until four trials have come to theirs, and notes where it runs.
FOUR_AT_A_TIME = """
import jax, pathlib, time
from transzero_jax.training.trainer import Trainer
folder, advance = pathlib.Path({folder!r}), Trainer.advance
def waiting(self, stages, *more):
    (device,) = jax.tree.leaves(stages[0].state)[0].devices()
    (folder / str(self.config.model.width)).write_text(str(device))
    deadline = time.monotonic() + 600
    while len(list(folder.iterdir())) < 4:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return advance(self, stages, *more)
Trainer.advance = waiting
"""


def imported(folder, name, text):
    (folder / f"{name}.py").write_text(text)
    return [f"--import={folder / name}.py"]


@pytest.fixture(scope="module")
def two_hosts():
    """Starts a command twice, each with its own further arguments and environment."""
    started = []

    def start(*command, own=((), ()), environments=({}, {}), devices=1):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            joining = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--hosts=2"]
        shared = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        for i in range(2):
            arguments = [sys.executable, "-c", NO_REPORT, *command, *joining, f"--host={i}", *own[i]]
            started.append(subprocess.Popen(arguments, cwd=ROOT, env=shared | environments[i]))
        return started[-2:]

    yield start
    for host in started:
        host.kill()


def exits(pair):
    return [host.wait(1200) for host in pair]


def training(settings, folder):
    return "train", "--config=cub:best", f"--workdir={folder}", *flags(settings)


def assert_same_curve(folder, reference):
    for spread, alone in zip(RunFolder(folder).records(), RunFolder(reference).records(), strict=True):
        assert losses(spread) == pytest.approx(losses(alone), rel=1e-3)
        assert spread.get("AUSUC") == pytest.approx(alone.get("AUSUC"))


def assert_same_end(folder, reference):
    assert_same_curve(folder, reference)
    weights, expected = (load_file(run / "model/weights.safetensors") for run in (folder, reference))
    for name in expected:
        np.testing.assert_allclose(weights[name], expected[name], atol=2e-3, err_msg=name)


@pytest.fixture(scope="module")
def slow_pair(two_hosts, settings, tmp_path_factory):
    """Two hosts that mostly sleep, so the tests in between run meanwhile. The second gets a SIGTERM."""
    folder = tmp_path_factory.mktemp("slow")
    own = imported(folder, "slow", SLOW), imported(folder, "term", AT_STEP.format(step=6, signal="SIGTERM"))
    return folder / "run", two_hosts(*training(settings | LONGER, folder / "run"), own=own)


@pytest.fixture(scope="module")
def alone(settings, tmp_path_factory, slow_pair):
    folder = tmp_path_factory.mktemp("alone")
    results = train("cub", settings | PAPER, folder)
    records = RunFolder(folder).records()
    assert results["best_test_epoch"]["H"] == max(r["H"] for r in records) and results["H"] == records[-1]["H"]
    assert len(losses(records[0])) == 9
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("count", [4, 8])
def test_a_run_on_many_devices_resumes_on_one(alone, settings, tmp_path, count):
    run, mark = tmp_path / "run", tmp_path / "held"
    more = imported(tmp_path, "accelerator", AS_AN_ACCELERATOR.format(mark=str(mark))) if count == 4 else []
    assert launch(settings | PAPER | {"train.epochs": 1}, run, *more, devices=count).wait() == 0
    assert mark.exists() == (count == 4)
    first = RunFolder(run).records()
    assert train("cub", settings | PAPER, run)["epochs"] == 2
    assert RunFolder(run).records()[:1] == first
    assert_same_end(run, alone)


@pytest.mark.slow
@pytest.mark.skipif(devices.compute_dtype("auto") != "bfloat16", reason="this hardware has no bfloat16 products")
def test_a_mixed_run_on_one_device_and_on_four(settings, tmp_path, no_report):
    settings = settings | {"data.image_size": 24, "model.width": 32, "model.ffn_width": 32, "train.epochs": 2}
    settings |= {"train.protocol": "fixed", "train.learning_rate": 1e-3}
    four = launch(settings, tmp_path / "four", devices=4, spec="cub:no_vat")
    train("cub:no_vat", settings, tmp_path / "one")
    assert four.wait() == 0
    for spread, alone in zip(*(RunFolder(tmp_path / name).records() for name in ("four", "one")), strict=True):
        assert losses(spread) == pytest.approx(losses(alone), rel=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("tuned", [False, True])
def test_two_hosts_that_share_no_disk_validate_and_fine_tune(two_hosts, settings, tmp_path, tuned):
    settings = settings | {"train.epochs": 2, "model.prototype_weight": 0, "backbone.finetune": tuned}
    settings |= {"data.flip": tuned, "backbone.micro_batches": 1 + tuned, "train.learning_rate": 0.003}
    caches = [{"TRANSZERO_CACHE": str(tmp_path / name)} for name in "ab"]
    pair = two_hosts(*training(settings, tmp_path / "two"), environments=caches, devices=2 - tuned)
    train("cub:best", settings, tmp_path / "one")
    assert exits(pair) == [0, 0]
    assert_same_curve(tmp_path / "two", tmp_path / "one")


@pytest.mark.slow
def test_eight_widths_on_two_hosts_run_four_at_a_time(two_hosts, settings, tmp_path):
    """On the way, a SIGTERM to one host stops both."""
    widths, file, out = range(2, 10), tmp_path / "widths.py", tmp_path / "out"
    file.write_text(f"CONFIG = 'cub:best'\nTRIALS = {[{'model.width': width} for width in widths]}")
    settings = settings | {"train.protocol": "fixed", "train.epochs": 3, "model.decoder_layers": 0}
    settings |= {"model.prototype_weight": 0, "train.learning_rate": 0.003}
    (tmp_path / "met").mkdir()
    meeting = imported(tmp_path, "meeting", FOUR_AT_A_TIME.format(folder=str(tmp_path / "met")))
    command = "sweep", file, f"--workdir={out}", *flags(settings), *meeting
    term = imported(tmp_path, "term", AT_STEP.format(step=1, signal="SIGTERM"))
    assert exits(two_hosts(*command, own=((), term), devices=2)) == [143, 143]
    assert len({path.read_text() for path in (tmp_path / "met").iterdir()}) == 4
    assert any(out.glob("*/checkpoints/final/*/notes.json")) and len(list(out.glob("*/results.json"))) < 8

    assert exits(two_hosts(*command, devices=2)) == [0, 0]
    assert (out / "summary.csv").read_text().count("1 of 1") == 8
    for width in widths:
        train("cub:best", settings, tmp_path / f"alone{width}", model__width=width)
        assert_same_end(out / f"model.width={width}-seed0", tmp_path / f"alone{width}")


@pytest.mark.slow
def test_two_hosts_outlive_a_slow_download_a_slow_save_and_a_kill(slow_pair, two_hosts, settings, tmp_path):
    run, pair = slow_pair
    assert exits(pair) == [143, 143]
    (save,) = run.glob("checkpoints/final/*/notes.json")
    assert 6 <= int(save.parent.name) < 36 and not (run / "results.json").exists()

    kill = imported(tmp_path, "kill", AT_STEP.format(step=10, signal="SIGKILL"))
    assert 0 not in exits(two_hosts(*training(settings | LONGER, run), own=((), kill)))
    pair = two_hosts(*training(settings | LONGER, run))
    train("cub:best", settings | LONGER, tmp_path / "undisturbed")
    assert exits(pair) == [0, 0]
    assert_same_end(run, tmp_path / "undisturbed")


def test_only_the_callers_thread_launches_programs():
    threads = []

    def extract(pixels):
        threads.append(threading.current_thread())
        return pixels

    photos = [np.full((4, 4, 3), i, np.uint8) for i in range(6)]
    loader = loaders.live_loader(photos, types.SimpleNamespace(crops=True, extract=extract), 4)
    batches = list(loader.batches(np.arange(6).reshape(3, 2)))
    assert [int(batch[0, 0, 0, 0]) for batch in batches] == [0, 2, 4] and set(threads) == {threading.current_thread()}


@pytest.mark.parametrize(
    ("platform", "capability", "expected"),
    [
        *(("gpu", capability, False) for capability in ("7.5", "gfx906", "gfx1030", "")),  # 7.5 is a T4
        *(("gpu", capability, True) for capability in ("8.0", "9.0", "12.0", "gfx90a", "gfx942", "gfx1100")),
        ("tpu", "", True),
    ],
)
def test_which_cards_compute_in_bfloat16(platform, capability, expected):
    assert devices.has_bfloat16(type("Card", (), {"platform": platform, "compute_capability": capability})) is expected


def test_a_cpus_compiler_options_reach_no_accelerator():
    with cpu.disabled(True):
        assert cpu.compiler_options(jax.numpy.bfloat16, True) is None


@pytest.mark.parametrize(
    ("coordinator", "environment", "key", "expected"),
    [
        ("first-host:1234", {}, "coordinator_bind_address", "[::]:1234"),
        ("127.0.0.1:1234", {}, "coordinator_bind_address", "127.0.0.1:1234"),
        (None, {"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "CUDA_VISIBLE_DEVICES": "2,5,7"}, "local_device_ids", [0, 1, 2]),
        (None, {"SLURM_STEP_TASKS_PER_NODE": "4(x2)", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}, "local_device_ids", None),
    ],
)
def test_what_jax_is_told_on_joining(monkeypatch, coordinator, environment, key, expected):
    told = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: told.update(options))
    monkeypatch.setattr(os, "environ", os.environ | environment)
    hosts.connect(coordinator)
    assert told.get(key) == expected


def test_the_writer_is_the_users_first_host_and_not_jaxs(monkeypatch):
    monkeypatch.setattr(jax, "process_index", lambda: 3)
    assert hosts.is_writer()
    monkeypatch.setattr(jax, "process_index", lambda: 0)
    monkeypatch.setattr(hosts.global_state, "process_id", 3)
    assert not hosts.is_writer()


def test_a_writer_that_is_not_jaxs_first_process_saves_its_arrays(monkeypatch, tmp_path):
    monkeypatch.setattr(jax, "process_index", lambda: 3)
    checkpoints, state = Checkpoints(tmp_path, tmp_path), {"a": {"b": np.arange(3.0)}, "step": np.int32(2)}
    checkpoints.save(2, state, [])
    checkpoints.wait()
    np.testing.assert_equal(checkpoints.restore(state), (state, []))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "environment", "ending"),
    [
        (["slurm", "--config=cub"], {}, ["--cpus-per-task=48", "train", "--config=cub"]),
        (["slurm", "sweep", "a b.py"], {"SLURM_NTASKS_PER_NODE": "4"}, ["--cpus-per-task=12", "sweep", "a b.py"]),
        (["tpu", "pod", "zone", "sweep", "a b.py"], {}, ["--worker=all", "sweep", "a b.py"]),
    ],
)
def test_the_pod_script_passes_the_command_on(tmp_path, given, environment, ending):
    stand_ins = {
        "srun": 'echo "$2"; shift 2; "$@"',
        "gcloud": 'echo "$7"; bash -c "${8#--command=}"',
        "python3": 'shift 2; printf "%s\\n" "$@"',
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.defpath}", "SLURM_CPUS_ON_NODE": "48"} | environment
    printed = subprocess.check_output([ROOT / "experiments/pod.sh", *given], env=environment, text=True)
    assert printed.splitlines() == [*ending, "--distributed"]
