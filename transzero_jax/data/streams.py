"""Doing work ahead of its use, in threads, and showing how far it has come."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from tqdm.auto import tqdm

T = TypeVar("T")
R = TypeVar("R")
THREADS = min(os.cpu_count() or 1, 16)


def prefetch(work: Callable[[T], R], items: Iterable[T], ahead: int = 2) -> Iterator[R]:
    """`map(work, items)`, in order, with at most `ahead` results waiting or under way."""
    with ThreadPoolExecutor(min(ahead, THREADS)) as pool:
        pending: collections.deque[Future[R]] = collections.deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def pad(array: np.ndarray, length: int) -> np.ndarray:
    """Repeats the last row up to `length` rows, so that a short batch compiles nothing new."""
    return np.concatenate([array, np.repeat(array[-1:], length - len(array), 0)])


def progress(label: str, total: int, unit: str, initial: int = 0) -> "tqdm[Any]":
    """A bar with the time left. It appears only for work that takes a while."""
    return tqdm(desc=label, total=total, initial=initial, unit=unit, delay=2, mininterval=1, smoothing=0.05)
