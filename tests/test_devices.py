"""The same run on one device, on many, and on two hosts."""

import signal
import socket
import time

import pytest
from conftest import launch, losses, train

from transzero_jax.parallel import devices
from transzero_jax.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_report")
# Ten photos do not divide by four or eight, so this also checks padding, dropout and the batch-coupled loss.
PAPER = {"train.protocol": "paper", "train.epochs": 2, "train.learning_rate": 0.003}


def launch_hosts(settings, folder, caches=({}, {}), **options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}"
    return [launch(settings, folder, address, "--hosts=2", f"--host={i}", **options, **caches[i]) for i in range(2)]


def assert_same_curve(folder, reference):
    for spread, alone in zip(RunFolder(folder).records(), RunFolder(reference).records(), strict=False):
        assert losses(spread) == pytest.approx(losses(alone), rel=1e-3)
        assert spread.get("AUSUC") == pytest.approx(alone.get("AUSUC"))
    assert len(RunFolder(folder).records()) >= len(RunFolder(reference).records())


@pytest.fixture(scope="module")
def alone(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    results = train("cub", settings | PAPER, folder)
    records = RunFolder(folder).records()
    assert results["best_test_epoch"]["H"] == max(r["H"] for r in records) and results["H"] == records[-1]["H"]
    assert len(losses(records[0])) == 9
    return folder


@pytest.mark.parametrize("count", [4, 8])
def test_a_run_on_many_devices_resumes_on_one(alone, settings, tmp_path, count):
    assert launch(settings | PAPER | {"train.epochs": 1}, tmp_path, devices=count).wait() == 0
    first = RunFolder(tmp_path).records()
    assert train("cub", settings | PAPER, tmp_path)["epochs"] == 2
    assert RunFolder(tmp_path).records()[:1] == first
    assert_same_curve(tmp_path, alone)


def test_several_steps_a_dispatch(alone, settings, tmp_path, monkeypatch):
    """An accelerator's way, with features held on the device. An epoch's four steps leave a short last call."""
    monkeypatch.setattr(devices, "for_device", lambda on_cpu, _: 3 if on_cpu == 1 else on_cpu)
    monkeypatch.setattr(devices, "memory", lambda: (10**9, 10**9))
    train("cub", settings | PAPER, tmp_path)
    assert_same_curve(tmp_path, alone)


def test_two_hosts_outlive_a_kill_and_a_preemption(settings, tmp_path):
    def wait_for_epoch(epoch):
        deadline, metrics = time.monotonic() + 200, tmp_path / "run/metrics.jsonl"
        while not (metrics.exists() and metrics.read_text().count("\n") >= epoch):
            assert time.monotonic() < deadline and all(host.poll() is None for host in hosts)
            time.sleep(0.005)

    longer, cache = settings | PAPER | {"train.epochs": 60}, {"TRANSZERO_CACHE": str(tmp_path / "cache")}
    hosts = launch_hosts(longer, tmp_path / "run", [cache, cache])
    try:
        wait_for_epoch(3)
        hosts[1].send_signal(signal.SIGTERM)
        assert [host.wait(100) for host in hosts] == [143, 143]
        assert any(tmp_path.glob("run/checkpoints/final/*/state"))

        hosts = launch_hosts(longer, tmp_path / "run", [cache, cache])
        wait_for_epoch(len(RunFolder(tmp_path / "run").records()) + 2)
        hosts[1].kill()
        assert hosts[0].wait(200) != 0

        hosts = launch_hosts(longer, tmp_path / "run", [cache, cache])
        assert [host.wait(300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    assert [record["epoch"] for record in RunFolder(tmp_path / "run").records()] == list(range(1, 61))
    train("cub", longer, tmp_path / "undisturbed")
    assert_same_curve(tmp_path / "run", tmp_path / "undisturbed")


@pytest.mark.parametrize("tuned", [False, True])
def test_two_hosts_that_share_no_disk_validate_and_fine_tune(settings, tmp_path, tuned):
    settings = settings | {"train.epochs": 2, "model.prototype_weight": 0, "backbone.finetune": tuned}
    settings |= {"data.flip": tuned, "backbone.micro_batches": 1 + tuned, "train.learning_rate": 0.003}
    caches = [{"TRANSZERO_CACHE": str(tmp_path / name)} for name in "ab"]
    hosts = launch_hosts(settings, tmp_path / "two", caches, spec="cub:best", devices=2 - tuned)
    train("cub:best", settings, tmp_path / "one")
    assert [host.wait(300) for host in hosts] == [0, 0]
    assert_same_curve(tmp_path / "two", tmp_path / "one")
