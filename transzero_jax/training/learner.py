"""A config's model, backbone and data, put together so that any split can be trained and scored."""

import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from transzero_jax import runtime
from transzero_jax.backbones import load_backbone
from transzero_jax.data import loaders
from transzero_jax.data.cache import FeatureCache
from transzero_jax.data.images import load_pixels
from transzero_jax.data.sampling import epoch_batches
from transzero_jax.data.streams import each_photo, pad
from transzero_jax.data.task import Indices, Split, Task
from transzero_jax.data.vectors import name_vectors
from transzero_jax.evaluation.metrics import Scored
from transzero_jax.layers.basic import unit
from transzero_jax.models import Model, build_model
from transzero_jax.models.closed_form import Moments
from transzero_jax.models.outputs import Outputs
from transzero_jax.training import moments
from transzero_jax.training.losses import Loss
from transzero_jax.training.optimizer import SCHEDULES, make_optimizer
from transzero_jax.training.step import Batch, Context, State, make_step


class Learner:
    """Making one checks the inputs. `load_photos` then does the slow part."""

    def __init__(self, config: ConfigDict, task: Task) -> None:
        self.config, self.task, train = config, task, config.train
        self.backbone = load_backbone(config.backbone.name, config.precision)
        self.trains = config.model.kind != "eszsl"
        self.vectors = np.zeros((0, 0), np.float32)
        if self.trains:
            self.vectors = name_vectors(config.data.attribute_vectors, task.table.attributes)
        self.model = build_model(config.model.to_dict() | {"vector_width": self.vectors.shape[1]})
        self.cache = FeatureCache(task.photos, self.backbone, config.data.image_size)

        rates = {"model": train.learning_rate, "backbone": config.backbone.learning_rate}
        self.optimizer = make_optimizer(train.optimizer, rates, train.weight_decay)
        self.step = make_step(
            self.forward, Loss(**config.loss), self.optimizer, SCHEDULES[train.schedule], config.precision
        )
        self._scores = runtime.jit(lambda *arguments: self.forward(*arguments).scores, config.precision)
        self._initial = runtime.jit(self._initial_state, out_shardings=runtime.sharding())
        self._summarise = runtime.jit(moments.per_photo)

    def fingerprint(self) -> str:
        """A digest of all that a run reads besides its config."""
        task, split = self.task, self.task.split
        digest = hashlib.sha256(repr((task.table.names, task.table.attributes, self.backbone.fingerprint)).encode())
        digest.update("".join(self.cache.digests).encode())
        for array in (task.labels, task.table.values, split.train, split.test, *(task.validation or ())):
            digest.update(array.astype(float).tobytes())
        if self.config.data.attribute_vectors.lower().endswith(".npy"):
            digest.update(self.vectors.tobytes())
        return digest.hexdigest()

    def load_photos(self) -> None:
        """Decodes every photo that is new, so that a broken one is found before training."""
        photos, size = self.task.photos, self.config.data.image_size
        if self.config.backbone.finetune:
            each_photo("checking photos", lambda photo: load_pixels(photo, 16).shape, photos)
            self.inputs = loaders.pixel_loader(photos, size)
            self.features = loaders.live_loader(photos, self.backbone, size)
        else:
            self.inputs = self.features = loaders.cached_loader(self.cache)

    def forward(
        self, params: Any, constants: Any, inputs: Any, attributes: Float[Array, "C A"], key: PRNGKeyArray | None = None
    ) -> Outputs:
        features = self.backbone.apply(params["backbone"], inputs) if "backbone" in params else inputs
        variables = {"params": params["model"], "constants": constants}
        return self.model.apply(variables, features, attributes, rngs={} if key is None else {"dropout": key})

    def _initial_state(self, key: PRNGKeyArray, vectors: Float[Array, "A V"], backbone: Any) -> State:
        features = jax.tree.map(jnp.zeros_like, self.cache.shapes)
        variables = self.model.init({"params": key}, features, jnp.zeros((2, len(self.task.table.attributes))))
        params = {"model": variables["params"] | {"vectors": unit(vectors)} if self.trains else {}} | backbone
        return State(jnp.zeros((), jnp.int32), params, self.optimizer.init(params))

    def initial_state(self) -> State:
        backbone = {"backbone": self.backbone.params} if self.config.backbone.finetune else {}
        return self._initial(jax.random.key(self.config.seed), self.vectors, backbone)

    def moments(self, split: Split) -> Moments:
        return moments.measure(self._summarise, self.features, split.train, self.task.labels)

    def context(self, split: Split, model: Model | None = None, measured: Moments | None = None) -> Context:
        """What stays fixed while `split` is trained on, with the constants that `model` solves for."""
        model, constants = model or self.model, {}
        attributes, seen = self.task.table.matrix[split.classes], self.task.seen(split)
        if model.needs_moments:
            constants = model.solve(measured or self.moments(split), attributes[seen])
        constants = jax.tree.map(lambda x: np.asarray(x, np.float32), constants)
        steps = np.int32(self.config.train.epochs * len(self.batches(split, 0)))
        key = jax.random.fold_in(jax.random.key(self.config.seed), 1)
        return runtime.replicate(Context(key, steps, constants, attributes, seen))  # type: ignore[arg-type]

    def batches(self, split: Split, epoch: int) -> np.ndarray:
        train = self.config.train
        return epoch_batches(split.train, self.task.labels, train.batch_size, train.balanced, self.config.seed, epoch)

    def batch(self, split: Split, photos: Indices) -> Batch:
        """Padded so that it divides among the devices, and masked so that the loss is the same."""
        padded = pad(photos, runtime.padded_size(len(photos)))
        labels, mask = runtime.shard((self.task.targets(split, padded), np.arange(len(padded)) < len(photos)))
        return Batch(self.inputs(padded), labels, mask)  # type: ignore[arg-type]

    def score(self, split: Split, params: Any, context: Context) -> Scored:
        def scores(inputs: Any) -> Any:
            return self._scores(params, context.constants, inputs, context.class_attributes)

        values = loaders.gather(scores, self.inputs, split.test, "scoring")
        return Scored(values, self.task.targets(split, split.test), self.task.seen(split))
