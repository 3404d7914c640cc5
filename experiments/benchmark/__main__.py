"""python -m experiments.benchmark --peer DIR [--only cub] [--json FILE]"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from experiments.benchmark.workload import SHAPES, workload
from transzero_jax.files import write_json


def interleave(contenders: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Each contender's median seconds, over rounds that call all in turn. Two warm-up rounds are not counted."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(2 + rounds):
        for name, call in contenders.items():
            began = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(seconds[2:]) for name, seconds in times.items()}


def ratios(seconds: dict[str, float]) -> dict[str, float]:
    """How many times faster we are than the code as shipped, and than the fastest tuning of it."""
    found = {}
    for job in ("train", "eval"):
        modes = {name.split()[1]: value for name, value in seconds.items() if name.startswith(job)}
        ours, shipped = modes.pop("ours"), modes.pop("shipped")
        found |= {f"{job}_vs_shipped": shipped / ours, f"{job}_vs_tuned": min(modes.values()) / ours}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description="Times our step and evaluation against the authors' code.")
    parser.add_argument("--peer", type=Path, required=True, help="a checkout of shiming-chen/TransZero_pp")
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=list(SHAPES), help="the shapes to time")
    parser.add_argument("--json", type=Path, help="write the ratios to this file")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if not (args.peer / "model_tzpp.py").is_file():
        sys.exit(f"error: {args.peer} has no model_tzpp.py. Give a checkout of shiming-chen/TransZero_pp.")

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # both sides share the GPU
    import torch

    from experiments.benchmark import ours, peer
    from transzero_jax import runtime

    device = "cpu" if runtime.on_cpu() else "cuda"
    module, results = peer.import_peer(args.peer, device), {}
    # Without the instructions, bfloat16 is emulated: a step takes minutes, and cannot be the fastest.
    has_bf16 = device == "cuda" or torch.ops.mkldnn._is_mkldnn_bf16_supported()
    modes = [mode for mode, (bf16, _) in peer.MODES.items() if has_bf16 or not bf16]
    for name in args.only:
        work = workload(name)
        contenders = ours.contenders(work)
        for mode in modes:
            contenders |= peer.contenders(module, work, device, mode)
        seconds = interleave(contenders, args.rounds)
        results[name] = ratios(seconds)
        print(f"{name} on {device}" + ("" if has_bf16 else ", which has no bfloat16 instructions"))
        print(*(f"  {key:24}{value:8.3f} s" for key, value in sorted(seconds.items())), sep="\n")
        print(*(f"  {key:24}{value:8.2f} x" for key, value in results[name].items()), sep="\n")
        torch.compiler.reset()
    if args.json:
        write_json(args.json, results)


if __name__ == "__main__":
    main()
