"""All that a run reads besides its config: the task, the backbone, the name vectors and the photos."""

import hashlib

import numpy as np
from ml_collections import ConfigDict

from transzero_jax.backbones import Backbone
from transzero_jax.backbones.vectors import is_npy, name_vectors
from transzero_jax.data.images import load_pixels
from transzero_jax.data.task import Task
from transzero_jax.parallel import hosts
from transzero_jax.parallel.threads import each_photo
from transzero_jax.pipeline import loaders
from transzero_jax.pipeline.cache import FeatureCache, digests


class Inputs:
    """Making one checks them, and `prepare` does the slow part.

    After it, `load` gives what a step reads of some photos, and `features` their frozen features.
    """

    def __init__(self, config: ConfigDict, task: Task, backbone: Backbone) -> None:
        self.config, self.task, self.backbone, data = config, task, backbone, config.data
        self.shapes = backbone.shapes(data.image_size)
        self.vectors = np.zeros((0, 0), np.float32)
        if config.model.kind == "transzero":
            space = task.table.space
            self.vectors = space.basis if space else name_vectors(data.attribute_vectors, task.table.attributes)
        cached = data.cache and not config.backbone.finetune
        self.cache = FeatureCache(task.photos, backbone, data.image_size) if cached else None

    def fingerprints(self) -> dict[str, str]:
        """Digests of it all. With `data.cache` off, as for a set too large to read twice, photos count by name."""
        task, data = self.task, self.config.data
        digest = hashlib.sha256(repr((task.table.names, task.table.attributes, self.backbone.fingerprint)).encode())
        for photo in self.cache.digests if self.cache else task.photos:
            digest.update(ascii(getattr(photo, "name", photo)).encode())
        # What a text encoder computes differs in its last digits between machines.
        arrays = [task.labels, task.split.train, task.split.test, *(task.validation or ())]
        arrays += (
            [task.table.values.round(2)] * is_npy(data.class_vectors) if data.class_vectors else [task.table.values]
        )
        for array in arrays + [self.vectors] * (is_npy(data.attribute_vectors) and not data.class_vectors):
            digest.update((array.astype(float) + 0.0).tobytes())
        if self.cache or not data.cache:
            return {"inputs": digest.hexdigest()}
        return {"inputs": digest.hexdigest(), "photos": hashlib.sha256(repr(digests(task.photos)).encode()).hexdigest()}

    def prepare(self, check: bool = True) -> None:
        """Fills the cache. Without one, `check` decodes each photo, so that a broken one is found before training."""
        photos, size = self.task.photos, self.config.data.image_size
        if self.cache:
            self.load = self.features = loaders.cached_loader(self.cache)
            return
        if check:
            hosts.agreed(
                lambda: len(each_photo("checking photos", lambda p: load_pixels(p, 16).ndim, hosts.share(photos)))
            )
        self.load = self.features = loaders.live_loader(photos, self.backbone, size)
        if self.config.backbone.finetune:
            self.load = loaders.pixel_loader(photos, size, self.backbone.crops)
