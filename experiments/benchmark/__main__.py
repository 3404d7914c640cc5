"""python -m experiments.benchmark [--peer DIR] [--only ROW ...] [--compile-for h100] [--json FILE]"""

import argparse
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from experiments.benchmark import compiled, ours
from experiments.benchmark.compiled import PROGRAMS
from experiments.benchmark.timing import Contenders, Row, apart, batches_a_call, interleave, product_rate, ratios
from experiments.benchmark.workload import CUB_PHOTOS, PAPER, workload
from transzero_jax.files import write_json
from transzero_jax.nn import cpu
from transzero_jax.parallel import devices
from transzero_jax.parallel.threads import show_progress
from transzero_jax.process import tune_process

ROWS = (*PAPER, "best", "tf_vaegan", "vit_zsl", "extraction", "epoch", "scale", "commands", "predict")


def torch_modes() -> dict[str, Any]:
    from experiments.benchmark.pytorch import modes

    return modes("cpu" if cpu.active() else "cuda", batches_a_call(), devices.compute_dtype("auto") == "bfloat16")


def steps(name: str, args: argparse.Namespace) -> Row:
    theirs: AbstractContextManager[Contenders] = nullcontext({})
    if name == "vit_zsl":
        from experiments.benchmark import tuning

        (calls, operations), theirs = tuning.ours(), apart(tuning.theirs, torch_modes())
    elif name == "tf_vaegan":
        calls, operations = ours.tf_vaegan(workload("cub:tf_vaegan"))
    else:
        work = workload(name if name in PAPER else f"cub:{name}")
        calls, operations = ours.transzero(work, args.precision, "ours")
        if devices.compute_dtype(args.precision) == "bfloat16":
            calls |= ours.transzero(work, "float32", "ours_float32")[0]
    if args.peer and name in PAPER:
        from experiments.benchmark import peer

        theirs = apart(peer.contenders, args.peer, name, torch_modes())
    with theirs as peers:
        row = interleave(calls | peers, args.rounds, batches_a_call())
    rate = product_rate("float32" if name == "tf_vaegan" else args.precision)
    for job, count in operations.items():
        row |= ratios(row, job) | {f"{job} GFLOP": count / 1e9, f"{job} share": count / row[f"{job} ours s"] / rate}
    return row | {"machine GFLOP/s": rate / 1e9}


def measure(name: str, args: argparse.Namespace) -> Row:
    """Each row imports only what it needs."""
    if name == "extraction":
        from experiments.benchmark.extraction import extraction

        return extraction(torch_modes(), args.rounds, args.more_backbones)
    if name in ("commands", "predict"):
        from experiments.benchmark import commands

        return commands.commands() if name == "commands" else commands.predict(args.predict)
    if name in ("epoch", "scale"):
        from experiments.benchmark import epochs

        # On a CPU the authors' epoch is their step's time again, and needs 19 GB.
        peer = (args.peer, torch_modes()["shipped"]) if args.peer and not cpu.active() else None
        return epochs.epoch(args.photos, peer) if name == "epoch" else epochs.scale()
    return steps(name, args)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times each feature, beside its PyTorch peer where it has one.")
    parser.add_argument("--peer", type=Path, help="a checkout of shiming-chen/TransZero_pp")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS, help="the rows to measure")
    parser.add_argument("--compile-for", choices=["h100"], help="time nothing, but describe the programs for that card")
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=PROGRAMS, help="those to compile")
    parser.add_argument("--json", type=Path, help="write the figures to this file")
    parser.add_argument("--precision", choices=("auto", "float32"), default="auto", help="of our steps")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--more-backbones", action="store_true", help="extract with DINOv2-S and ResNet-50 too")
    parser.add_argument("--photos", type=int, default=CUB_PHOTOS, help="in the row `epoch`")
    parser.add_argument("--predict", type=int, nargs="+", default=[1, 100, 10_000], help="counts of photos to label")
    args = parser.parse_args()
    if args.peer and not (args.peer / "model_tzpp.py").is_file():
        sys.exit(f"error: {args.peer} has no model_tzpp.py. Give a checkout of shiming-chen/TransZero_pp.")

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch and other processes share the GPU
    tune_process()
    show_progress(False)
    results: dict[str, Any] = {}
    rows = compiled.rows(args.programs) if args.compile_for else ((name, measure(name, args)) for name in args.only)
    for name, row in rows:
        results[name] = row
        print(name, *(f"  {key:40}{value:12.5g}" for key, value in sorted(row.items())), sep="\n", flush=True)
        if args.json:
            write_json(args.json, results)


if __name__ == "__main__":
    main()
