"""Measuring time, arithmetic and memory."""

import contextlib
import functools
import math
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

from transzero_jax.nn.ops import matmul
from transzero_jax.parallel import devices
from transzero_jax.process import tune_process

Contenders = dict[str, Callable[[], Any]]
Row = dict[str, float]
_built: Contenders = {}


class _Seconds(float):
    """A call's time, as the process that made it measured it."""


@contextlib.contextmanager
def apart(build: Callable[..., Contenders], *arguments: Any) -> Iterator[Contenders]:
    """`build`'s contenders in a process of their own, with the same settings of the memory allocator as ours."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=tune_process) as pool:
        names = pool.submit(_build, build, *arguments).result()
        yield {name: functools.partial(lambda name: pool.submit(_time, name).result(), name) for name in names}


def _build(build: Callable[..., Contenders], *arguments: Any) -> list[str]:
    _built.update(build(*arguments))
    return list(_built)


def _time(name: str) -> _Seconds:
    began = time.perf_counter()
    _built[name]()
    return _Seconds(time.perf_counter() - began)


def interleave(contenders: Contenders, rounds: int, batches: int = 1) -> Row:
    """Each contender's median seconds for one of its `batches`, over rounds that call all in turn.

    A first round, which compiles, is apart.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, call in contenders.items():
            began = time.perf_counter()
            result = jax.block_until_ready(call())
            times[name].append(result if isinstance(result, _Seconds) else time.perf_counter() - began)
    medians = {f"{name} s": statistics.median(seconds[1:]) / batches for name, seconds in times.items()}
    return medians | {f"{name}, first call s": seconds[0] for name, seconds in times.items() if name.endswith("ours")}


def batches_a_call() -> int:
    """An accelerator takes many batches before the host waits for it, as it does in a run."""
    return devices.for_device(1, 32)


def ratios(seconds: Row, job: str) -> Row:
    """How many times faster we are than the peer as shipped, and than the peer at its best."""
    modes = {m[1]: value for name, value in seconds.items() if (m := re.fullmatch(rf"{job} (\S+) s", name))}
    ours = {job + name.removeprefix("ours"): modes.pop(name) for name in list(modes) if name.startswith("ours")}
    peers = {"shipped": modes.get("shipped"), "tuned": min(modes.values(), default=None)}
    return {f"{name}_vs_{kind}": peer / value for name, value in ours.items() for kind, peer in peers.items() if peer}


def flops(function: Callable[..., Any], *arguments: Any) -> float:
    """The operations in `function`'s matrix products."""

    def count(jaxpr: Any) -> float:
        total = 0.0
        for equation in jaxpr.eqns:
            if equation.primitive.name == "dot_general":
                summed = (equation.invars[0].aval.shape[i] for i in equation.params["dimension_numbers"][0][0])
                total += 2 * math.prod(summed) * equation.outvars[0].aval.size
            inner = [count(jaxpr) for jaxpr in jaxprs_in_params(equation.params)]
            total += equation.params.get("length", 1) * sum(inner) / max(len(inner), 1)
        return total

    return count(jax.make_jaxpr(function)(*arguments).jaxpr)


def product_rate(precision: str) -> float:
    """The machine's operations a second, in one large matrix product."""
    size, dtype = devices.for_device(2048, 16384), devices.compute_dtype(precision)
    x, multiply = (
        jax.random.normal(jax.random.key(0), (size, size)),
        devices.jit(lambda a, b: matmul(a, b, dtype), dtype),
    )
    return 2 * size**3 / interleave({"product": lambda: multiply(x, x)}, 9)["product s"]


def watch(name: str, arguments: Sequence[object], **environment: str) -> Row:
    """The seconds of a new Python process, and its peak of anonymous memory where Linux tells it."""
    began, peak = time.perf_counter(), 0.0
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "env": os.environ | environment}
    with subprocess.Popen([sys.executable, *map(str, arguments)], **quiet) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) * 1024 / 1e9)
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return {f"{name} s": time.perf_counter() - began, f"{name} GB": peak}
