"""Finding the photos that are copies of one another: resized, saved again, brightened, mirrored or trimmed."""

import hashlib
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int, UInt8

from transzero_jax import files
from transzero_jax.data.images import Photo, load_pixels, read_bytes
from transzero_jax.errors import InputError
from transzero_jax.parallel.threads import each_photo

Thumbnails = UInt8[np.ndarray, "N 24 24 3"]
Pairs = Int[np.ndarray, "P 2"]
_SIDE, _COARSE = 24, 10
_NEAR, _SAME = 0.78, 0.98  # correlations of edges, for photos of one class and for any two
_WINDOW = 512  # each photo is compared with at least this many of like brightness, so time grows linearly
# What a trimmed copy may keep of each side.
_SPANS = ((0, 1), (0.03, 0.97), (0.06, 0.94), (0.1, 0.9), (0, 0.9), (0.1, 1))


def cached_originals(photos: Sequence[Photo], labels: Int[np.ndarray, " N"]) -> Int[np.ndarray, " N"]:
    """`find_originals`, kept under the photos' bytes, so that a later sitting of a run decodes none of them."""
    try:
        digests = each_photo("reading photos", lambda photo: hashlib.sha256(read_bytes(photo)).digest(), photos)
    except InputError:
        return find_originals(photos, labels)  # which names the broken photos along with the unreadable ones
    key = hashlib.sha256(b"".join(digests) + labels.astype(np.int64).tobytes()).hexdigest()[:32]
    path = files.cache_home() / "copies" / f"v1-{key}.i64"
    if not path.exists() or path.stat().st_size != 8 * len(photos):
        files.write_bytes(path, find_originals(photos, labels).astype(np.int64).tobytes())
    return np.fromfile(path, np.int64)


def find_originals(photos: Sequence[Photo], labels: Int[np.ndarray, " N"]) -> Int[np.ndarray, " N"]:
    """For each photo, the first of its copies, which may be itself. Every unreadable photo is named."""
    small = np.stack(each_photo("comparing photos", lambda photo: load_pixels(photo, _SIDE, crop=False), photos))
    brightness = small.mean((1, 2, 3))
    same = _alike(small, np.argsort(brightness, kind="stable"), _SAME, altered=False)
    same = same[np.abs(small[same[:, 0]].astype(np.int16) - small[same[:, 1]]).mean((1, 2, 3)) < 4]
    order = np.lexsort((brightness, labels))
    classes = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    originals = _first(len(photos), [same, *(_alike(small, own, _NEAR, altered=True) for own in classes)])
    if np.median([len(set(originals[own])) for own in classes]) > 1:
        return originals
    # Most classes would be one photo: these are shots on one set, and only the very same pixels are copies.
    _, first, inverse = np.unique(small.reshape(len(small), -1), return_index=True, return_inverse=True, axis=0)
    return first[inverse]


def _alike(small: Thumbnails, order: Int[np.ndarray, " M"], threshold: float, altered: bool) -> Pairs:
    """The pairs of photos, near each other in `order`, whose edges correlate beyond `threshold`."""
    pairs = []
    for start in range(0, max(len(order) - _WINDOW, 1), _WINDOW):
        window = order[start : start + 2 * _WINDOW]
        grey = small[window] @ np.array([0.3, 0.6, 0.1], np.float32)
        whole = _resampled(grey, (0, 1), (0, 1))
        turned = [np.rot90(side, k, (1, 2)) for side in (whole, whole[..., ::-1]) for k in range(4)]
        spans = [*zip(_SPANS[:4], _SPANS[:4], strict=True), *itertools.product((_SPANS[0], *_SPANS[4:]), repeat=2)]
        trimmed = [_edges(_resampled(grey, *span)) for span in spans[: None if altered else 1]]
        found = np.zeros((len(window), len(window)), bool)
        for one, other in itertools.product(map(_edges, turned[: None if altered else 1]), trimmed):
            found |= one @ other.T > threshold
        pairs.append(window[np.argwhere(np.triu(found | found.T, 1))])
    return np.concatenate(pairs)


def _resampled(grey: Float[np.ndarray, "N S S"], *spans: tuple[float, float]) -> Float[np.ndarray, "N K K"]:
    """The part that has these spans of the height and the width, blurred and reduced."""
    pixels, cells = (np.arange(_SIDE) + 0.5) / _SIDE, (np.arange(_COARSE)[:, None] + 0.5) / _COARSE
    weights = [np.exp(-2 * (((pixels - start) / (end - start) - cells) * _COARSE) ** 2) for start, end in spans]
    rows, columns = ((w / w.sum(1, keepdims=True)).astype(np.float32) for w in weights)
    return rows @ grey @ columns.T


def _edges(grey: Float[np.ndarray, "N K K"]) -> Float[np.ndarray, "N D"]:
    """Second differences, at unit length. A horizon or a fading sky, which many photos share, leaves none."""
    mixed = np.diff(np.diff(grey, axis=1), axis=2).reshape(len(grey), -1)
    mixed = np.sign(mixed) * np.sqrt(np.abs(mixed))  # so that one bright spot does not decide
    return mixed / np.linalg.norm(mixed, axis=1, keepdims=True).clip(1)


def _first(count: int, pairs: Sequence[Pairs]) -> Int[np.ndarray, " N"]:
    """The least index that each is linked to, through any chain of pairs."""
    first, links = np.arange(count), np.concatenate(pairs)
    while (first[links[:, 0]] != first[links[:, 1]]).any():
        np.minimum.at(first, links, first[links[:, ::-1]])
        first = first[first]
    return first
