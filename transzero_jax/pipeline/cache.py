"""Frozen features on disk, one half-precision file an image.

A file is named by the digest of the photo's bytes, in a folder named by the weights and the
preprocessing, and appears by an atomic rename. So nothing is stale or half-written, an interrupted
extraction resumes, and runs can share the cache without a lock.
"""

import collections
import hashlib
import math
import mmap
import os
import shutil
import weakref
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Int

from transzero_jax.backbones import Backbone
from transzero_jax.data.images import Photo, check_photos, load_pixels, read_bytes
from transzero_jax.errors import InputError
from transzero_jax.files import cache_home, write_bytes
from transzero_jax.nn import Features
from transzero_jax.parallel import devices, hosts
from transzero_jax.parallel.threads import THREADS, chunks, each_photo, lagged, pad, prefetch, progress

FORMAT = 2  # covers the files' layout, and what `load_pixels` and the backbones compute


def digests(photos: Sequence[Photo]) -> list[str]:
    """Of each photo's bytes. Hosts share the reading."""

    def digest(photo: Photo) -> str:
        return hashlib.sha256(read_bytes(photo)).hexdigest()[:32]

    shares = hosts.agreed(lambda: each_photo("reading photos", digest, hosts.share(photos)))
    return [own for share in shares for own in share]


def extraction_batch(image_size: int) -> int:
    on_cpu = 8 if image_size < 200 else 4 if image_size < 300 else 2  # large photos would outgrow its caches
    return devices.for_device(on_cpu, 64) * len(devices.own())


class FeatureCache:
    """The features of `photos`, by their index."""

    def __init__(self, photos: Sequence[Photo], backbone: Backbone, image_size: int) -> None:
        self.photos, self.backbone, self.image_size = photos, backbone, image_size
        self.shapes = backbone.shapes(image_size)
        self.file_bytes = 2 * sum(part.size for part in self.shapes)
        statistics = np.array(backbone.network.statistics, np.float32).tobytes()
        weights = hashlib.sha256(backbone.fingerprint.encode() + statistics).hexdigest()[:16]
        geometry, dtype = "crop" if backbone.crops else "stretch", devices.compute_dtype(backbone.precision)
        name = f"v{FORMAT}-{weights}-{geometry}-{image_size}px-{dtype}"
        self.folder = cache_home() / "features" / name
        self.digests = digests(photos)
        self._spare: dict[tuple[int, ...], list[mmap.mmap]] = collections.defaultdict(list)

    def path(self, index: int) -> str:
        """As text, since making a `Path` takes as long as reading a small file."""
        digest = self.digests[index]
        return f"{self.folder}/{digest[:2]}/{digest}.f16"

    def missing(self, shared: bool = False) -> list[int]:
        """An index for each distinct photo (`shared`: of this host's) whose file is absent or of the wrong size."""
        distinct = list({digest: i for i, digest in enumerate(self.digests)}.values())
        distinct = hosts.share(distinct) if shared else distinct
        return [
            i for i in distinct if not (os.path.exists(p := self.path(i)) and os.path.getsize(p) == self.file_bytes)
        ]

    def fill(self) -> None:
        """Writes the missing files. Hosts divide the work; one that cannot see the others' files makes its own."""
        if hosts.count() > 1:
            hosts.agreed(lambda: self._extract(self.missing(shared=True)))
        hosts.agreed(lambda: self._extract(self.missing()))

    def _extract(self, missing: list[int]) -> None:
        batch_size = extraction_batch(self.image_size)
        if not missing:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        needed, free = len(missing) * self.file_bytes, shutil.disk_usage(self.folder).free
        if needed > free:
            raise InputError(
                f"{self.folder} needs {needed / 1e9:.1f} GB more for features, and its disk has {free / 1e9:.1f} GB "
                "free. Free some space, set TRANSZERO_CACHE to a larger disk, or lower data.image_size."
            )

        def decode(indices: list[int]) -> np.ndarray:
            pixels = np.stack([load_pixels(self.photos[i], self.image_size, self.backbone.crops) for i in indices])
            return devices.shard(pad(pixels, batch_size))

        batches = chunks(missing, batch_size)
        results = lagged(map(self.backbone.extract, prefetch(decode, batches, THREADS)))
        with progress("extracting features", len(missing), "photo") as bar:
            try:
                for indices, features in zip(batches, results, strict=True):
                    self._write(indices, jax.device_get(features))
                    bar.update(len(indices))
            except InputError:  # one broken photo seldom comes alone
                check_photos([self.photos[i] for i in missing])
                raise

    def _write(self, indices: list[int], features: Sequence[Array]) -> None:
        for index, *parts in zip(indices, *features, strict=False):
            if not np.isfinite(parts[1]).all():
                raise InputError(f"{self.backbone.name} gives non-finite features. Check its weights.")
            write_bytes(self.path(index), b"".join(part.tobytes() for part in parts))

    def _array(self, shape: tuple[int, ...]) -> np.ndarray:
        """In pages of its own, which a CPU device takes without a copy, and which leave the heap whole for the steps.

        They are used again once nothing holds the array.
        """
        try:
            pages = self._spare[shape].pop()
        except IndexError:
            pages = mmap.mmap(-1, 2 * math.prod(shape), access=mmap.ACCESS_COPY)
        weakref.finalize(array := np.ndarray(shape, np.float16, pages), self._spare[shape].append, pages)
        return array

    def read(self, indices: Int[np.ndarray, " B"], regions: bool = True) -> Features:
        """Plain reads, not a memory map, so the process holds a batch at a time. Without `regions`, they are None."""
        parts = [self._array((len(indices), *part.shape[1:])) for part in self.shapes[0 if regions else 1 :]]
        start = 0 if regions else 2 * self.shapes.regions.size
        for index, *rows in zip(indices.tolist(), *parts, strict=True):
            with open(self.path(index), "rb", buffering=0) as file:
                if (start and file.seek(start)) + sum(map(file.readinto, rows)) != self.file_bytes:
                    raise InputError(f"{self.path(index)} was cut short. Run again, and it will be made anew.")
        return Features(parts[0] if regions else None, parts[-1])
