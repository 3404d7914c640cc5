"""Doing work ahead of its use, in threads, and showing how far it has come."""

import collections
import contextvars
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from transzero_jax.errors import InputError, all_of

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_bars = True


def prefetch[T, R](work: Callable[[T], R], items: Iterable[T], ahead: int = 2) -> Iterator[R]:
    """`map(work, items)`, in order, with at most `ahead` results waiting or under way."""
    with ThreadPoolExecutor(min(ahead, THREADS)) as pool:
        pending: collections.deque[Future[R]] = collections.deque()
        for item in items:
            pending.append(pool.submit(contextvars.copy_context().run, work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def lagged[T](results: Iterable[T]) -> Iterator[T]:
    """Yields each result once the next is under way, so that waiting for it leaves no device idle."""
    pending: list[T] = []
    for result in results:
        yield from pending
        pending = [result]
    yield from pending


def each_photo[T, R](label: str, work: Callable[[T], R], photos: Sequence[T]) -> list[R]:
    """`work` on every photo, in threads and with a progress bar. All the photos that it refuses are named at once."""

    def attempt(photo: T) -> R | InputError:
        try:
            return work(photo)
        except InputError as error:
            return InputError(str(error))  # without its traceback, which holds the photo's bytes

    results: list[Any] = []
    with progress(label, len(photos), "photo") as bar:
        for chunk in prefetch(lambda part: list(map(attempt, part)), chunks(photos, 32), THREADS):
            results += chunk
            bar.update(len(chunk))
    if faults := [result for result in results if isinstance(result, InputError)]:
        raise all_of(faults, "photos")
    return results


def chunks(items: Any, size: int) -> list[Any]:
    """A sequence or an array in consecutive slices of `size`."""
    return [items[i : i + size] for i in range(0, len(items), size)]


def pad(array: np.ndarray, length: int) -> np.ndarray:
    """Repeats the last row up to `length` rows, so that a short batch compiles nothing new."""
    return np.concatenate([array, np.repeat(array[-1:], length - len(array), 0)])


def show_progress(shown: bool) -> None:
    """Turns this library's progress bars off, or on again."""
    global _bars
    _bars = shown


class _Bar(tqdm):
    _lock = threading.RLock()  # tqdm's own lock would start a process


def progress(label: str, total: int | None, unit: str, initial: int = 0, over: Iterable[Any] | None = None) -> _Bar:
    """A bar with the time left. It appears only for work that takes a while."""
    pace: dict[str, Any] = {"delay": 2, "mininterval": 1, "smoothing": 0.05, "unit_scale": unit == "B"}
    return _Bar(over, label, total, initial=initial, unit=unit, disable=not _bars, **pace)
