"""Functions from photo indices to a batch on the devices, and running a model over them."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from transzero_jax import runtime
from transzero_jax.backbones import Backbone
from transzero_jax.data.images import Photo, load_pixels
from transzero_jax.data.task import Indices
from transzero_jax.layers.basic import Features
from transzero_jax.parallel import hosts
from transzero_jax.parallel.threads import THREADS, chunks, lagged, pad, prefetch, progress
from transzero_jax.pipeline.cache import FeatureCache

T = TypeVar("T")
Loader = Callable[[Indices], Any]


def pixel_loader(photos: Sequence[Photo], size: int, crop: bool) -> Loader:
    def load(indices: Indices) -> Any:
        return runtime.shard(np.stack(list(prefetch(lambda i: load_pixels(photos[i], size, crop), indices, THREADS))))

    return load


def live_loader(photos: Sequence[Photo], backbone: Backbone, size: int) -> Loader:
    """Features that are extracted when asked for, and not kept."""
    pixels = pixel_loader(photos, size, backbone.crops)
    return lambda indices: backbone.extract(pixels(indices))


def cached_loader(cache: FeatureCache) -> Loader:
    """Features from the accelerator's memory if they take at most half of it, and else from disk."""
    cache.fill()
    count = len(cache.photos)
    if 2 * count * cache.file_bytes > runtime.free_device_bytes():
        return lambda indices: runtime.shard(cache[indices])

    def write(held: Features, indices: Indices, batch: Features) -> Features:
        return jax.tree.map(lambda whole, part: whole.at[indices].set(part), held, batch)

    held = Features(*(jnp.zeros((count, *x.shape[1:]), jnp.float16, device=runtime.sharding()) for x in cache.shapes))
    write = jax.jit(write, donate_argnums=0)
    for indices, batch in prefetch(lambda i: (i, cache[i]), chunks(np.arange(count), 64)):
        held = jax.block_until_ready(write(held, indices, batch))
    take = jax.jit(lambda held, i: jax.tree.map(lambda x: x[i], held), out_shardings=runtime.sharding("batch"))
    return lambda indices: take(held, indices)


def feature_loader(photos: Sequence[Photo], backbone: Backbone, size: int, cache: bool = True) -> Loader:
    """A fine-tuned backbone's features are never cached, since no other run could use the files."""
    if cache and not backbone.tuned:
        return cached_loader(FeatureCache(photos, backbone, size))
    return live_loader(photos, backbone, size)


def map_batches(function: Callable[[Any], T], load: Loader, photos: Indices, label: str) -> Iterator[tuple[Indices, T]]:
    """Each batch's photos, and `function` of them as NumPy arrays. Hosts share each batch; every photo counts once."""
    size = runtime.scoring_batch(hosts.count())
    batches = chunks(photos, size)
    results = lagged(map(function, prefetch(load, [hosts.share(pad(batch, size)) for batch in batches])))
    with progress(label, len(photos), "photo") as bar:
        for batch, result in zip(batches, results, strict=True):
            yield batch, jax.tree.map(operator.itemgetter(slice(len(batch))), hosts.gather(result))
            bar.update(len(batch))


def gather(function: Callable[[Any], T], load: Loader, photos: Indices, label: str) -> T:
    """`function` of all `photos`, joined along the first axis."""
    results = [result for _, result in map_batches(function, load, photos, label)]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)
