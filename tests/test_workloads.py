"""What the speed benchmark runs. Nothing here is timed."""

import subprocess
import sys

import pytest
from conftest import ROOT

from experiments.benchmark import timing, workload


@pytest.mark.parametrize("name", workload.PAPER)
def test_the_timed_settings_are_the_configs(name):
    timed, shipped = workload.workload(name).method, workload.configured(name)
    assert timed.model() == shipped.model() and timed.with_role("traced") == shipped.with_role("traced")
    assert timed.config.loss == shipped.config.loss


def test_a_step_needs_few_libraries():
    script = (
        "import sys, experiments.benchmark.__main__ as b; b.ours.started(b.workload('sun'), 'auto');"
        "assert not {'ml_collections', 'clu', 'orbax', 'huggingface_hub', 'torch'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_ratios_take_the_fastest_tuning():
    seconds = {"train ours s": 2, "train shipped s": 20, "train bf16 s": 8, "train compiled s": 6, "eval bf16 s": 1}
    assert timing.ratios(seconds, "train") == {"train_vs_shipped": 10, "train_vs_tuned": 3}
