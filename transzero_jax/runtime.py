"""The devices of this machine: compiling for them, and spreading batches over them."""

import ctypes
import functools
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from transzero_jax.files import cache_home
from transzero_jax.layers.products import mixed

T = TypeVar("T")


@functools.cache
def prepare() -> None:
    """Process-wide settings. They are made at first use, before JAX starts its threads, and yield to the user's own."""
    if not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(cache_home() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        # XLA's CPU runtime allocates its scratch memory anew for each call. glibc would hand it back
        # to the kernel each time, and a step would spend a fifth of its time on page faults. Threads
        # that exist already keep their own arenas, so this comes before JAX starts its backend.
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for setting, value in ((trim_threshold, -1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(setting, value)


def release_memory() -> None:
    """Hands back what one phase of a run has freed, since the next needs blocks of other sizes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def on_cpu() -> bool:
    prepare()
    return jax.default_backend() == "cpu"


@functools.cache
def is_mixed(precision: str) -> bool:
    """Whether a config's `precision` means bfloat16 products here: "auto" does where the hardware has them."""
    if precision == "float32":
        return False
    if on_cpu():
        return platform.system() == "Linux" and "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    device = jax.local_devices()[0]
    return device.platform == "tpu" or float(getattr(device, "compute_capability", 0)) >= 8


def jit(
    function: Callable[..., T], precision: str = "float32", backward: bool = False, **options: Any
) -> Callable[..., T]:
    """`jax.jit` at a precision. Float32 is true float32 on every device. `backward` says that it takes gradients."""

    @functools.wraps(function)
    def traced(*arguments: Any) -> T:
        with jax.default_matmul_precision("float32"), mixed(is_mixed(precision)):
            return function(*arguments)

    # On a CPU, YNNPACK has the bfloat16 kernels. Its sums are faster too, but keep XLA from fusing a gradient's.
    kernels = ("INDIVIDUAL_DOT", "REDUCE")[: 1 if backward else 2] * is_mixed(precision)
    for_cpu = {
        "xla_cpu_experimental_ynn_fusion_type": ",".join(f"LIBRARY_FUSION_TYPE_{name}" for name in kernels),
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    }
    return jax.jit(traced, compiler_options=for_cpu if on_cpu() else None, **options)


def sharding(*axes: str) -> NamedSharding:
    prepare()
    return NamedSharding(Mesh(np.array(jax.local_devices()), ("batch",)), PartitionSpec(*axes))


def shard(batch: T) -> T:
    """Divides each array's first axis among the devices."""
    return jax.device_put(batch, sharding("batch"))


def replicate(tree: T) -> T:
    return jax.device_put(tree, sharding())


def padded_size(batch_size: int, parts: int = 1) -> int:
    """The next size that divides into `parts`, each of which divides among the devices."""
    return batch_size + -batch_size % (parts * sharding().num_devices)


def scoring_batch(parts: int = 1) -> int:
    """Enough photos that the work which they share, on weights and attributes, costs little."""
    return padded_size(25 if on_cpu() else 200, parts)


def steps_a_dispatch() -> int:
    """An accelerator finishes a step on cached features faster than the host can send the next."""
    return 1 if on_cpu() else 8


def device_bytes() -> int:
    """One device's whole memory."""
    if on_cpu():
        return psutil.virtual_memory().total // jax.local_device_count()
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)


def free_device_bytes() -> int:
    """Memory to spare on an accelerator; none on a CPU, where the page cache does that job."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return 0 if on_cpu() else stats.get("bytes_limit", 0) - stats.get("bytes_in_use", 0)
