"""python -m experiments.benchmark [--peer DIR] [--only ROW ...] [--json FILE]"""

import argparse
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from experiments.benchmark import commands, epochs, ours
from experiments.benchmark.timing import Contenders, Row, apart, interleave, product_rate, ratios
from experiments.benchmark.workload import SHAPES, workload
from transzero_jax import runtime
from transzero_jax.files import write_json

WITH_AUTHORS = ("cub", "sun", "awa2")
ROWS = (*SHAPES, "vit_zsl", "extraction", "epoch", "scale", "commands")


def torch_setting() -> tuple[str, dict[str, tuple[bool, bool]]]:
    """PyTorch's device, and its modes as (bfloat16 autocast, torch.compile).

    Without the instructions, bfloat16 is emulated: a step takes minutes, and cannot be the fastest.
    """
    modes = {"shipped": (False, False), "bf16": (True, False), "compiled": (False, True), "bf16+compiled": (True, True)}
    usable = {name: mode for name, mode in modes.items() if runtime.is_mixed("auto") or not mode[0]}
    return "cpu" if runtime.on_cpu() else "cuda", usable


def steps(name: str, args: argparse.Namespace) -> Row:
    theirs: AbstractContextManager[Contenders] = nullcontext({})
    if name == "vit_zsl":
        from experiments.benchmark import backbones

        (calls, operations), theirs = backbones.vit_zsl(), apart(backbones.tuners, *torch_setting())
    elif name == "tf_vaegan":
        calls, operations = ours.tf_vaegan(workload(name))
    else:
        calls, operations = ours.transzero(work := workload(name), args.precision, "ours")
        calls |= ours.transzero(work, "float32", "ours_float32")[0] if runtime.is_mixed(args.precision) else {}
    if args.peer and name in WITH_AUTHORS:
        from experiments.benchmark import peer

        theirs = apart(peer.contenders, args.peer, name, *torch_setting())
    with theirs as peers:
        row = interleave(calls | peers, args.rounds)
    rate = product_rate("float32" if name == "tf_vaegan" else args.precision)
    for job, count in operations.items():
        row |= ratios(row, job) | {f"{job} GFLOP": count / 1e9, f"{job} share": count / row[f"{job} ours s"] / rate}
    return row | {"machine GFLOP/s": rate / 1e9}


def measure(name: str, args: argparse.Namespace) -> Row:
    if name == "extraction":
        from experiments.benchmark.backbones import extraction

        return extraction(torch_setting()[0], runtime.is_mixed("auto"), args.rounds)
    if name == "epoch":
        return epochs.epoch(args.photos)
    if name == "commands":
        return commands.commands(args.predict)
    return epochs.scale() if name == "scale" else steps(name, args)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times each feature, beside its PyTorch peer where it has one.")
    parser.add_argument("--peer", type=Path, help="a checkout of shiming-chen/TransZero_pp")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS, help="the rows to measure")
    parser.add_argument("--json", type=Path, help="write the figures to this file")
    parser.add_argument("--precision", choices=("auto", "float32"), default="auto", help="of our steps")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--photos", type=int, default=epochs.CUB_PHOTOS, help="in the row `epoch`")
    parser.add_argument("--predict", type=int, nargs="+", default=[1, 100, 10_000], help="counts of photos to label")
    args = parser.parse_args()
    if args.peer and not (args.peer / "model_tzpp.py").is_file():
        sys.exit(f"error: {args.peer} has no model_tzpp.py. Give a checkout of shiming-chen/TransZero_pp.")

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch and other processes share the GPU
    results: dict[str, Any] = {}
    for name in args.only:
        results[name] = measure(name, args)
        print(name, *(f"  {key:40}{value:9.3f}" for key, value in sorted(results[name].items())), sep="\n", flush=True)
        if args.json:
            write_json(args.json, results)


if __name__ == "__main__":
    main()
