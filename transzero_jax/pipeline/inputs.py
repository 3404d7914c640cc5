"""All that a run reads besides its config: the task, the backbone, the name vectors and the photos."""

import functools
import hashlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from transzero_jax import registry
from transzero_jax.backbones import Backbone, load_backbone
from transzero_jax.backbones.siglip import SigLIP
from transzero_jax.backbones.vectors import is_npy, name_vectors
from transzero_jax.data.images import check_photos
from transzero_jax.data.task import Task
from transzero_jax.errors import InputError
from transzero_jax.nn import Features
from transzero_jax.parallel import hosts
from transzero_jax.pipeline import loaders
from transzero_jax.pipeline.cache import FeatureCache, digests


class Inputs:
    """Making one checks them, and `prepare` does the slow part.

    After it, `load` gives what a step reads of some photos, and `features` their frozen features.
    `language` is a blend's backbone with a text tower, which may be `backbone` itself.
    `method` says what is needed. `pinned` is the backbone's name with the revision that a run began on.
    """

    def __init__(self, method: Any, task: Task, pinned: str | None = None) -> None:
        self.method, self.task, self.config, data = method, task, method.config, method.config.data
        self.backbone: Backbone | None = None
        self.language: Backbone | None = None
        self.cache: FeatureCache | None = None
        if task.features is None:
            name = pinned or self.config.backbone.name
            self.backbone = load_backbone(name, self.config.precision, data.preprocessing, data.statistics)
            self.shapes = self.backbone.shapes(data.image_size)
            if data.cache and not self.config.backbone.finetune:
                self.cache = FeatureCache(task.photos, self.backbone, data.image_size)
            if self.config.blend.kind != "none" and self.config.blend.backbone != "none":
                self.language = self._language(self.backbone, self.config.blend.backbone)
        elif method.needs_regions and task.features[0] is None:
            raise InputError(
                f"{method.name} attends to a photo's regions, and {task.name} has only one vector for each photo. "
                "Give photos and a backbone, or use a method of pooled features, such as eszsl."
            )
        else:
            self.shapes = jax.eval_shape(lambda x: x, Features(*jax.tree.map(lambda x: x[:1], task.features)))

    @property
    def needs_network(self) -> bool:
        """A blend can do without one, and must where the classes have no attributes."""
        return self.config.blend.kind == "none" or (self.config.blend.network and bool(self.task.table.attributes))

    def _language(self, backbone: Backbone, name: str) -> Backbone:
        if name != self.config.backbone.name:
            backbone = load_backbone(name, self.config.precision, self.config.data.preprocessing)
        if not isinstance(backbone.network.module, SigLIP):
            raise InputError(f"{name} has no text tower. As blend.backbone give a SigLIP, or none.")
        return backbone

    @functools.cached_property
    def language_cache(self) -> FeatureCache | None:
        if self.language and self.language is not self.backbone and self.config.data.cache:
            return FeatureCache(self.task.photos, self.language, self.language.native_size)
        return None

    def pooled(self) -> dict[str, Float[np.ndarray, "N F"]]:
        """Every photo's pooled vector, in each view of a blend."""
        photos, language = self.task.photos, self.language
        load = {
            "language" if language and language is self.backbone else "vision": _pooled(self.cache) or self.features
        }
        if language and language is not self.backbone:
            cache = self.language_cache
            load["language"] = _pooled(cache) or loaders.live_loader(photos, language, language.native_size)
        rows = np.arange(len(self.task.labels))
        found = {
            view: loaders.gather(lambda x: x.pooled, each, rows, "reading features") for view, each in load.items()
        }
        return {view: x.astype(np.float32) for view, x in found.items()}

    @functools.cached_property
    def vectors(self) -> Float[np.ndarray, "A V"] | None:
        """Of the attributes' names, if the method needs them."""
        table = self.task.table
        if not (self.method.needs_attribute_vectors and self.needs_network) or self.task.attribute_vectors is not None:
            return self.task.attribute_vectors
        return table.space.basis if table.space else name_vectors(self.config.data.attribute_vectors, table.attributes)

    def fingerprints(self) -> dict[str, str]:
        """Digests of it all. With `data.cache` off, as for a set too large to read twice, photos count by size."""
        task, data = self.task, self.config.data
        weights = self.backbone and self.backbone.fingerprint
        digest = hashlib.sha256(repr((task.table.names, task.table.attributes, weights)).encode())
        for photo in self.cache.digests if self.cache else task.photos:
            digest.update(ascii(getattr(photo, "name", photo)).encode())
        arrays = [task.labels, task.split.train, task.split.test, *(task.validation or ())]
        # What a text encoder computes differs in its last digits between machines, so it is left out.
        if not data.class_vectors:
            arrays.append(task.table.values)
        elif is_npy(data.class_vectors):
            arrays.append(task.table.values.round(2))
        named = registry.methods[self.config.model.kind].needs_attribute_vectors  # even if a generator replaces it
        if task.attribute_vectors is not None:
            arrays.append(task.attribute_vectors)
        elif named and self.needs_network and is_npy(data.attribute_vectors) and not data.class_vectors:
            arrays.append(name_vectors(data.attribute_vectors, task.table.attributes))
        for array in arrays:
            digest.update((array.astype(float) + 0.0).tobytes())
        for array in jax.tree.leaves(task.features):
            digest.update(np.ascontiguousarray(array).data)
        found = {"inputs": digest.hexdigest()}
        if self.language:
            found["texts"] = hashlib.sha256(
                ascii((self.language.fingerprint, task.table.descriptions)).encode()
            ).hexdigest()
        if self.backbone and not self.cache:
            marks = digests(task.photos) if data.cache else [_size(photo) for photo in task.photos]
            found["photos"] = hashlib.sha256(repr(marks).encode()).hexdigest()
        return found

    def prepare(self, check: bool = True) -> None:
        """Fills the cache. Without one, `check` decodes each photo, so that a broken one is found before training."""
        photos, size, features = self.task.photos, self.config.data.image_size, self.task.features
        if not self.backbone:
            self.load = self.features = loaders.array_loader(Features(*features))  # type: ignore[misc]
        elif self.cache:
            self.load = self.features = loaders.cached_loader(self.cache, self.method.needs_regions)
        else:
            if check:
                hosts.agreed(lambda: check_photos(hosts.share(photos)))
            self.load = self.features = loaders.live_loader(photos, self.backbone, size)
            if self.config.backbone.finetune:
                self.load = loaders.pixel_loader(photos, size, self.backbone.crops)


def _pooled(cache: FeatureCache | None) -> loaders.Loader | None:
    return loaders.cached_loader(cache, regions=False) if cache else None


def _size(photo: Any) -> int:
    return photo.stat().st_size if isinstance(photo, Path) and photo.exists() else 0
