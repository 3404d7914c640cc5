"""What the speed benchmark runs. Nothing here is timed."""

import subprocess
import sys

import pytest
from conftest import ROOT

from experiments.benchmark import hlo, timing, workload


@pytest.mark.parametrize("name", workload.PAPER)
def test_the_timed_settings_are_the_configs(name):
    timed, shipped = workload.workload(name).method, workload.configured(name)
    assert timed.model() == shipped.model() and timed.with_role("traced") == shipped.with_role("traced")
    assert timed.config.loss == shipped.config.loss


@pytest.mark.slow
def test_a_step_needs_few_libraries():
    script = (
        "import sys, experiments.benchmark.__main__ as b; b.ours.started(b.workload('sun'), 'auto');"
        "assert not {'ml_collections', 'clu', 'orbax', 'huggingface_hub', 'torch'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_ratios_take_the_fastest_tuning():
    seconds = {"train ours s": 2, "train shipped s": 20, "train bf16 s": 8, "train compiled s": 6, "eval bf16 s": 1}
    assert timing.ratios(seconds, "train") == {"train_vs_shipped": 10, "train_vs_tuned": 3}


PROGRAM = """
%sliced (p: f32[8,100], q: f32[100]) -> f32[100] {
  %p = f32[8,100]{1,0} parameter(0)
  %q = f32[100]{0} parameter(1)
  %flat = f32[800]{0} bitcast(%p)
  %row = f32[100]{0} slice(%flat), slice={[0:100]}
  ROOT %sum = f32[100]{0} add(%row, %q)
}

ENTRY %main (a: f32[8,100], b: f32[100], c: bf16[10,10]) -> f32[100] {
  %a = f32[8,100]{1,0} parameter(0)
  %b = f32[100]{0} parameter(1)
  %c = bf16[10,10]{1,0} parameter(2)
  %kernel = f32[100]{0} fusion(%a, %b), kind=kLoop, calls=%sliced
  %half = (bf16[10,10]{1,0}, s8[4096]{0}) custom-call(%c, %c), custom_call_target="__cublas$gemm"
  %exact = (f32[8]{0}, s8[4096]{0}) custom-call(%a, %b), custom_call_target="__cublas$gemm", config=["HIGHEST"]
  %start = f32[100]{0} all-reduce-start(%kernel), channel_id=1
  ROOT %done = f32[100]{0} all-reduce-done(%start)
}
"""


def test_a_programs_text_is_counted():
    products = {"products, bf16": 1, "products, f32": 0, "products, highest": 1}
    moved = 3 * 400 + 3 * 200 + (3200 + 400 + 32) + 2 * 400
    expected = {"fusions": 1, **products, "collectives": 1, "collectives' MB": 400 / 1e6, "moved GB": moved / 1e9}
    assert hlo.count(PROGRAM) == pytest.approx(expected)
