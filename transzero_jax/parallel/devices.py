"""This host's devices: compiling for them, and spreading batches over them."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from transzero_jax.nn import cpu

_only: contextvars.ContextVar[Sequence[Any]] = contextvars.ContextVar("devices", default=())


def own() -> Sequence[Any]:
    """The devices that this thread's work is spread over: by default, all of the host's."""
    return _only.get() or jax.local_devices()


@contextlib.contextmanager
def only(chosen: Sequence[Any]) -> Iterator[None]:
    """Confines this thread, and those that prefetch for it, to some of the host's devices."""
    token = _only.set(chosen)
    try:
        with jax.default_device(chosen[0]):
            yield
    finally:
        _only.reset(token)


def compute_dtype(precision: str) -> DTypeLike:
    """The type that a config's `precision` means here: "auto" is bfloat16 where the hardware has it."""
    if precision == "auto":
        precision = "bfloat16" if has_bfloat16(own()[0]) else "float32"
    return jnp.dtype(precision)


@functools.cache
def has_bfloat16(device: Any) -> bool:
    """TPUs, NVIDIA cards from Ampere on, AMD cards from CDNA and RDNA 3 on, and CPUs with AVX-512 BF16."""
    if device.platform == "cpu":
        return (info := Path("/proc/cpuinfo")).exists() and "avx512_bf16" in info.read_text()
    capability = str(getattr(device, "compute_capability", ""))
    if capability.startswith("gfx"):
        return capability.startswith(("gfx908", "gfx90a", "gfx94", "gfx95", "gfx11", "gfx12"))
    major = capability.partition(".")[0]
    return device.platform == "tpu" or (major.isdigit() and int(major) >= 8)


def jit[T](function: Callable[..., T], dtype: DTypeLike = jnp.float32, backward: bool = False, **options: Any) -> Any:
    """`jax.jit` of a function that computes in `dtype`. `backward` says that it takes gradients.

    Float32 is true float32 on every device. A CPU's compiler options keep the result from nesting in
    another `jit`; its `__wrapped__` does nest.
    """

    @functools.wraps(function)
    def traced(*arguments: Any) -> T:
        with jax.default_matmul_precision("float32" if dtype == jnp.float32 else "default"):
            return function(*arguments)

    return jax.jit(traced, compiler_options=cpu.compiler_options(dtype, backward), **options)


def sharding(*axes: str | None) -> NamedSharding:
    return _sharding(tuple(own()), axes)


@functools.cache
def _sharding(devices: tuple[Any, ...], axes: tuple[str | None, ...]) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), ("batch",)), PartitionSpec(*axes))


def shard[T](batch: T) -> T:
    """Divides each array's first axis among the devices."""
    return jax.device_put(batch, sharding("batch"))


def replicate[T](tree: T) -> T:
    return jax.device_put(tree, sharding())


def padded_size(batch_size: int, parts: int = 1) -> int:
    """The next size that divides into `parts`, each of which divides among the devices."""
    return batch_size + -batch_size % (parts * len(own()))


def for_device[T](on_cpu: T, on_accelerator: T) -> T:
    """Chooses a size. An accelerator needs far more work in a call than a CPU to be kept busy."""
    return on_cpu if cpu.active() else on_accelerator


def memory() -> tuple[int, int]:
    """One device's bytes, and how many of them are spare. A CPU has none spare: its page cache does that job."""
    if stats := own()[0].memory_stats():
        return stats.get("bytes_limit", 0), stats.get("bytes_limit", 0) - stats.get("bytes_in_use", 0)
    pages = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 0
    return pages // jax.local_device_count(), 0
