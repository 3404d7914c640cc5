"""Several hosts that train one run. With one host, all of this does nothing.

Only the training step spans the hosts. Each loads and scores its share of the photos on its own
devices, and the first alone, the writer, touches the run's folder.
"""

import contextlib
import functools
import itertools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax._src.distributed import global_state  # no public name has the barrier, or the number of a host
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding

from transzero_jax.errors import InputError, cause

_LONGEST_WAIT_MS = 7 * 24 * 3600 * 1000
_alone, _barriers, _flags, _polls = False, itertools.count(), itertools.count(), itertools.count()


def connect(coordinator: str | None = None, count: int | None = None, index: int | None = None) -> None:
    """Joins the other hosts. Without a `coordinator`, JAX finds them on a TPU pod or under Slurm."""
    given: dict[str, Any] = {}
    if coordinator:
        # The others may dial a name, or a forwarded address, that the first host itself does not have.
        name, _, port = coordinator.rpartition(":")
        own = coordinator if name.startswith(("127.", "localhost", "[::1]")) else f"[::]:{port}"
        given = {"cluster_detection_method": "deactivate", "coordinator_bind_address": own}
    elif os.environ.get("SLURM_STEP_TASKS_PER_NODE", "").partition("(")[0] == "1":
        # JAX would give a node's only task just one of its cards.
        cards = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        given = {"local_device_ids": list(range(len(cards.split(","))))} if cards else {}
    try:
        jax.distributed.initialize(
            coordinator, count, index, heartbeat_timeout_seconds=30, shutdown_timeout_seconds=30, **given
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"The hosts could not join ({cause(error)}). Check --coordinator, --hosts and --host."
        ) from error


def count() -> int:
    return 1 if _alone else jax.process_count()


def number() -> int:
    """This host's, as the user counts them. On a TPU pod, JAX's process 0 need not be host 0."""
    return 0 if _alone else global_state.process_id


def is_writer() -> bool:
    return number() == 0


class Flag:
    """One that each host may set for itself, and that all can read without waiting. All make theirs in one order."""

    def __init__(self) -> None:
        self._folder, self._hosts, self._number, self._set = f"transzero_jax/{next(_flags)}", count(), number(), False

    def set(self) -> None:
        if self._hosts > 1 and not self._set:
            global_state.client.key_value_set(f"{self._folder}/{self._number}", "set")
        self._set = True

    def _count(self) -> int:
        return len(global_state.client.key_value_dir_get(self._folder)) if self._hosts > 1 else self._set

    def on_any(self) -> bool:
        return self._count() > 0

    def on_all(self) -> bool:
        return self._count() == self._hosts


def preempted() -> bool:
    """Whether any host has had a SIGTERM. All must ask at each step, and all are told at the same one."""
    return count() > 1 and multihost_utils.reached_preemption_sync_point(next(_polls))


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """For work that one host does without the others."""
    global _alone
    if count() == 1:
        yield
        return
    _alone = True
    try:
        yield
    finally:
        _alone = False


def share(items: Any) -> Any:
    """This host's part of a sequence. The parts are consecutive."""
    size = -(-len(items) // count())
    return items if count() == 1 else items[jax.process_index() * size :][:size]


def gather[T](tree: T) -> T:
    """All hosts' arrays, of equal shapes, joined along the first axis in NumPy."""
    tree = jax.device_get(tree)
    return tree if count() == 1 else multihost_utils.process_allgather(tree, tiled=True)


def from_writer[T](tree: T) -> T:
    return tree if count() == 1 else multihost_utils.broadcast_one_to_all(jax.device_get(tree), is_writer())


def agreed[T](work: Callable[[], T]) -> list[T]:
    """Each host's result, which must be JSON. Bad input that one host meets stops all, with its message."""
    if count() == 1:
        return [work()]
    try:
        outcome: dict[str, Any] = {"result": work()}
    except (InputError, OSError) as error:
        outcome = {"error": str(error)}
    # A collective would time out while one host downloads, extracts or saves.
    global_state.client.wait_at_barrier(f"transzero_jax/{next(_barriers)}", _LONGEST_WAIT_MS)
    text = json.dumps(outcome).encode()
    rows = gather(np.frombuffer(text.ljust(gather(np.array([len(text)])).max()), np.uint8)[None])
    outcomes = [json.loads(row.tobytes()) for row in rows]
    for failed in (outcome for outcome in outcomes if "error" in outcome):
        raise InputError(failed["error"])
    return [outcome["result"] for outcome in outcomes]


def by_writer[**P, T](work: Callable[P, T]) -> Callable[P, T]:
    """The first host does `work` alone, and all get its result."""

    @functools.wraps(work)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        results: list[Any] = agreed(lambda: alone()(work)(*arguments, **options) if is_writer() else None)
        return next((result for result in results if result is not None), results[0])

    return call


def join[T](tree: T) -> T:
    """Each host's arrays as parts of global ones, without a copy."""
    return _regroup(tree, jax.devices(), count())


def local[T](tree: T) -> T:
    """This host's copy of replicated global arrays."""
    return _regroup(tree, jax.local_devices(), 1)


def _regroup[T](tree: T, devices: list[Any], parts: int) -> T:
    if count() == 1:
        return tree
    mesh = Mesh(np.array(sorted(devices, key=lambda device: device.process_index)), ("batch",))

    def regroup(x: Any) -> Any:
        spec = x.sharding.spec
        shape = (len(x) * parts, *x.shape[1:]) if any(spec) else x.shape
        shards = [shard.data for shard in x.addressable_shards]
        return jax.make_array_from_single_device_arrays(shape, NamedSharding(mesh, spec), shards)

    return jax.tree.map(regroup, tree)
