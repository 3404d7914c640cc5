"""Settings of the whole process. The commands make them; a library call never does."""

import ctypes
import os
import platform

from transzero_jax.files import cache_home

_tuned_malloc = False


def tune_process() -> None:
    """Keeps compiled programs on disk, and has glibc keep freed memory, which speeds up a CPU's steps by a fifth.

    Call it first, before JAX computes anything. It yields to a compilation cache that is set already,
    and to any `MALLOC_` environment variable.
    """
    global _tuned_malloc
    import jax

    if not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(cache_home() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        # XLA's CPU runtime allocates its scratch memory anew for each call, and glibc would hand it
        # back to the kernel each time. Threads that exist already keep their own arenas.
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for setting, value in ((trim_threshold, -1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(setting, value)
        _tuned_malloc = True


def release_memory() -> None:
    """In a tuned process, hands back what one phase of a run has freed, since the next needs other sizes."""
    if _tuned_malloc:
        ctypes.CDLL(None).malloc_trim(0)
