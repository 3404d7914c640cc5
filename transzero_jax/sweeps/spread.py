"""A sweep's work side by side: a thread for each device, on each host."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from transzero_jax.errors import Preempted
from transzero_jax.parallel import devices, hosts
from transzero_jax.training.callbacks import PREEMPTED, Callback, SaveAndStop, SaveOnSigterm

Job = Callable[[Sequence[Callback]], None]


def spread(jobs: Sequence[Job], lanes: Sequence[Sequence[Any]], callbacks: Sequence[Callback]) -> None:
    """Each lane, a list of this host's devices, takes the next job when it is free. It returns once all hosts are done.

    No two threads share a device, and no program spans two threads' devices, so no collective can deadlock.
    The caller's thread waits, and passes on a Ctrl-C, or a SIGTERM to any host: the jobs then save and stop.
    """
    listeners = [callback for callback in callbacks if isinstance(callback, SaveOnSigterm)]
    shared = [callback for callback in callbacks if callback not in listeners]
    stop, stopping, done = threading.Event(), hosts.Flag(), hosts.Flag()
    waiting: SimpleQueue[Job | None] = SimpleQueue()
    for job in [*jobs, *[None] * len(lanes)]:
        waiting.put(job)

    def work(lane: Sequence[Any]) -> None:
        with devices.only(lane), contextlib.suppress(Preempted):
            while not stop.is_set() and (job := waiting.get()):
                job([*shared, SaveAndStop(stop.is_set)])

    with contextlib.ExitStack() as stack:
        stack.enter_context(hosts.alone())
        for listener in listeners:
            stack.enter_context(listener.listening())
        pool = stack.enter_context(ThreadPoolExecutor(len(lanes)))
        stack.callback(stop.set)
        threads = [pool.submit(work, lane) for lane in lanes]
        while not done.on_all():
            time.sleep(0.2)
            if any(listener.arrived for listener in listeners):
                stopping.set()
            if stopping.on_any():
                stop.set()
            if all(thread.done() for thread in threads):
                done.set()
    hosts.agreed(lambda: [thread.result() for thread in threads])
    if stopping.on_any():
        raise Preempted(PREEMPTED)
