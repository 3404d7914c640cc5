"""From photo indices to batches on the devices, and running a model over them."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from transzero_jax.backbones import Backbone
from transzero_jax.data.images import Photo, load_pixels
from transzero_jax.data.task import Indices
from transzero_jax.nn import Features
from transzero_jax.parallel import devices, hosts
from transzero_jax.parallel.threads import THREADS, chunks, lagged, pad, prefetch, progress
from transzero_jax.pipeline.cache import FeatureCache


@dataclasses.dataclass(frozen=True)
class Loader:
    """`read` is the host's work on some indices, which threads do ahead of time.

    `finish` is any device program. Only the caller's thread runs it, since collectives that are launched
    from several threads can deadlock.
    """

    read: Callable[[Indices], Any]
    finish: Callable[[Any], Any] = lambda batch: batch

    def __call__(self, indices: Indices) -> Any:
        return self.finish(self.read(indices))

    def batches(self, indices: Iterable[Indices]) -> Iterator[Any]:
        return map(self.finish, prefetch(self.read, indices))

    def of(self, photos: Indices) -> "Loader":
        """A loader whose index `i` is this one's `photos[i]`."""
        return Loader(lambda rows: self.read(photos[rows]), self.finish)


def array_loader(arrays: Any) -> Loader:
    return Loader(lambda indices: devices.shard(jax.tree.map(lambda x: x[indices], arrays)))


def pixel_loader(photos: Sequence[Photo], size: int, crop: bool) -> Loader:
    def read(indices: Indices) -> Any:
        return devices.shard(np.stack(list(prefetch(lambda i: load_pixels(photos[i], size, crop), indices, THREADS))))

    return Loader(read)


def live_loader(photos: Sequence[Photo], backbone: Backbone, size: int) -> Loader:
    """Features that are extracted when asked for, and not kept."""
    return Loader(pixel_loader(photos, size, backbone.crops).read, backbone.extract)


def cached_loader(cache: FeatureCache, regions: bool = True) -> Loader:
    """Features from the accelerators' memory if they take at most half of it, and else from disk."""
    cache.fill()
    shapes = cache.shapes if regions else cache.shapes._replace(regions=None)
    needed = 2 * len(cache.photos) * sum(part.size for part in jax.tree.leaves(shapes))
    if 2 * needed > devices.memory()[1] * len(devices.own()):
        return Loader(lambda indices: devices.shard(cache.read(indices, regions)))
    return held_loader(lambda indices: cache.read(indices, regions), shapes, len(cache.photos))


def held_loader(read: Callable[[Indices], Features], shapes: Features, count: int) -> Loader:
    """Each device holds a slice of every photo's features, so that just one batch crosses between them in a step."""
    by_column = devices.sharding(None, "batch")

    def flat(indices: Indices) -> tuple[Indices, Features]:
        rows = jax.tree.map(lambda x: x.reshape(len(x), -1), read(indices))
        rows = jax.tree.map(lambda x: np.pad(x, ((0, 0), (0, -x.shape[1] % len(devices.own())))), rows)
        return indices, jax.device_put(rows, by_column)

    held = jax.tree.map(lambda x: jnp.zeros((count, devices.padded_size(x.size)), x.dtype, device=by_column), shapes)
    write = jax.jit(lambda held, i, rows: jax.tree.map(lambda x, y: x.at[i].set(y), held, rows), donate_argnums=0)
    for indices, rows in prefetch(flat, chunks(np.arange(count), 64)):
        held = jax.block_until_ready(write(held, indices, rows))
    return Loader(devices.replicate, functools.partial(taker(by_column.mesh, shapes), held))


def taker(mesh: Mesh, shapes: Features) -> Any:
    """The program that makes a batch, divided by photo, of held features, which are flat and divided by column."""

    def take(held: Features, indices: Indices) -> Features:
        rows = jax.tree.map(lambda x: jax.lax.all_to_all(x[indices], "batch", 0, 1, tiled=True), held)
        return jax.tree.map(lambda x, like: x[:, : math.prod(like.shape)].reshape(-1, *like.shape[1:]), rows, shapes)

    specs = {"in_specs": (PartitionSpec(None, "batch"), PartitionSpec()), "out_specs": PartitionSpec("batch")}
    return jax.jit(jax.shard_map(take, mesh=mesh, **specs))


def feature_loader(photos: Sequence[Photo], backbone: Backbone, size: int, cache: bool = True) -> Loader:
    """A fine-tuned backbone's features are never cached, since no other run could use the files."""
    if cache and not backbone.tuned:
        return cached_loader(FeatureCache(photos, backbone, size))
    return live_loader(photos, backbone, size)


def scoring_batch() -> int:
    return devices.padded_size(devices.for_device(25, 200), hosts.count())


def map_batches[T](
    function: Callable[[Any], T], load: Loader, photos: Indices, label: str
) -> Iterator[tuple[Indices, T]]:
    """Each batch's photos, and `function` of them as NumPy arrays. Hosts share each batch; every photo counts once."""
    size = scoring_batch()
    batches = chunks(photos, size)
    results = lagged(map(function, load.batches(hosts.share(pad(batch, size)) for batch in batches)))
    with progress(label, len(photos), "photo") as bar:
        for batch, result in zip(batches, results, strict=True):
            yield batch, jax.tree.map(operator.itemgetter(slice(len(batch))), hosts.gather(result))
            bar.update(len(batch))


def gather[T](function: Callable[[Any], T], load: Loader, photos: Indices, label: str) -> T:
    """`function` of all `photos`, joined along the first axis."""
    results = [result for _, result in map_batches(function, load, photos, label)]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)
