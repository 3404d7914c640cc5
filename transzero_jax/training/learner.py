"""A config's model, backbone and data, put together so that any split can be trained and scored."""

import functools
import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from ml_collections import ConfigDict

from transzero_jax import hosts, runtime
from transzero_jax.backbones import load_backbone
from transzero_jax.backbones.resnet import ResNet
from transzero_jax.data import loaders
from transzero_jax.data.cache import FeatureCache
from transzero_jax.data.images import load_pixels
from transzero_jax.data.sampling import epoch_batches
from transzero_jax.data.streams import each_photo, pad
from transzero_jax.data.task import Indices, Split, Task
from transzero_jax.data.vectors import is_npy, name_vectors
from transzero_jax.evaluation.metrics import Scored
from transzero_jax.layers.basic import Features, unit
from transzero_jax.layers.dropout import keep_mask
from transzero_jax.models import Model, build_model
from transzero_jax.models.closed_form import Moments
from transzero_jax.models.outputs import Outputs
from transzero_jax.training import moments
from transzero_jax.training.dispatch import Dispatcher
from transzero_jax.training.losses import Batch
from transzero_jax.training.step import Context, Numbers, State, descend
from transzero_jax.training.trial import Course, Trial

PADDING, LABELLED, UNLABELLED = range(3)


class Trained(NamedTuple):
    """A model with all its weights. `params` has "model", and "backbone" if that was fine-tuned."""

    model: Model
    params: dict[str, Any]
    constants: Any


class Learner:
    """Making one checks the inputs, and `load_photos` does the slow part. `trials` train side by side."""

    def __init__(self, config: ConfigDict, task: Task, trials: int = 1) -> None:
        self.config, self.task, data = config, task, config.data
        self.backbone = load_backbone(config.backbone.name, config.precision, data.preprocessing)
        self.shapes = self.backbone.shapes(data.image_size)
        self.trains = config.model.kind != "eszsl"
        self.vectors = np.zeros((0, 0), np.float32)
        if config.model.kind == "transzero":
            space = task.table.space
            self.vectors = space.basis if space else name_vectors(data.attribute_vectors, task.table.attributes)
        cached = data.cache and not config.backbone.finetune
        self.cache = FeatureCache(task.photos, self.backbone, data.image_size) if cached else None
        self.model = self.build(config)
        trained_part = self.model.clone(prototype_weight=0.0) if config.model.kind == "transzero" else self.model
        step = functools.partial(descend, functools.partial(self.forward, trained_part))
        self.dispatcher = Dispatcher(step, config.precision, runtime.steps_a_dispatch() if cached else 1, trials)
        self._compiled = functools.cache(self._compile)
        self._initial = runtime.jit(self._initial_state, out_shardings=runtime.sharding())
        self._summarise = runtime.jit(lambda x: moments.per_photo(x, getattr(self.model, "rms_pooling", False)))

    def build(self, config: ConfigDict) -> Model:
        derived = {"vector_width": self.vectors.shape[1], "rms_pooling": isinstance(self.backbone.module, ResNet)}
        return build_model(config.model.to_dict() | derived)

    def fingerprint(self) -> str:
        """A digest of all that a run reads besides its config. Photos that have no cache count by name."""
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
        return digest.hexdigest()

    def load_photos(self, check: bool = True) -> None:
        """Fills the cache. Without one, `check` decodes each photo, so that a broken one is found before training."""
        photos, size = self.task.photos, self.config.data.image_size
        if self.cache:
            self.inputs = self.features = loaders.cached_loader(self.cache)
            return
        if check:
            hosts.agreed(
                lambda: len(each_photo("checking photos", lambda p: load_pixels(p, 16).ndim, hosts.share(photos)))
            )
        self.inputs = self.features = loaders.live_loader(photos, self.backbone, size)
        if self.config.backbone.finetune:
            self.inputs = loaders.pixel_loader(photos, size, self.backbone.crops)

    def forward(
        self,
        model: Model,
        params: Any,
        constants: Any,
        inputs: Any,
        attributes: Float[Array, "C A"],
        key: PRNGKeyArray | None = None,
    ) -> Outputs:
        features = self._fine_tuned(params["backbone"], inputs, key) if "backbone" in params else inputs
        variables = {"params": params["model"], "constants": constants}
        return model.apply(variables, features, attributes, rngs={} if key is None else {"dropout": key})

    def _fine_tuned(self, params: Any, images: Array, key: PRNGKeyArray | None) -> Features:
        """Only the backbone goes by micro-batches, whose gradients accumulate. The loss sees the whole batch."""
        settings = self.config.backbone
        if key is None:
            return self.backbone.apply(params, images)
        if self.config.data.flip:
            flipped = keep_mask(jax.random.fold_in(key, 2**31), 0.5, (len(images), 1, 1, 1))
            images = jnp.where(flipped, images[:, :, ::-1], images)
        apply = functools.partial(self.backbone.apply, params, remat=settings.remat)
        if settings.micro_batches == 1:
            return apply(images)
        parts = images.reshape(-1, settings.micro_batches, *images.shape[1:]).swapaxes(0, 1)
        features = jax.lax.map(jax.checkpoint(apply), parts)
        return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]), features)

    def _initial_state(self, numbers: Numbers, vectors: Float[Array, "A V"], backbone: Any) -> State:
        features, classes = jax.tree.map(jnp.zeros_like, self.shapes), jnp.zeros((2, len(self.task.table.attributes)))
        own = self.model.init({"params": jax.random.key(numbers.seed)}, features, classes).get("params", {})
        params = {"model": {**own, "vectors": unit(vectors)} if "vectors" in own else own} | backbone
        average = jax.tree.map(jnp.zeros_like, params) if self.config.train.averaging else None
        return State(jnp.zeros((), jnp.int32), params, numbers.optimizer.init(params), average)

    def moments(self, split: Split) -> Moments:
        return moments.measure(self._summarise, self.features, split.train, self.task.labels)

    def start(self, trials: list[Trial], split: Split, stage: str, models: list[Model] | None = None) -> list[Course]:
        """Each trial at the beginning of a stage, with the constants that its model solves for."""
        attributes, seen = self.task.table.matrix[split.classes], self.task.seen(split)
        measured, steps = functools.cache(lambda: self.moments(split)), np.int32(len(self.order(split, 0)))
        backbone = {"backbone": self.backbone.params} if self.config.backbone.finetune else {}

        @functools.cache
        def context(model: Any) -> Context:
            constants = model.solve(measured(), attributes[seen]) if model.needs_moments else {}
            constants = jax.tree.map(lambda x: np.asarray(x, np.float32), constants)
            return runtime.replicate(Context(steps, constants, attributes, seen))

        courses = []
        for trial, model in zip(trials, models or [self.build(trial.config) for trial in trials], strict=True):
            numbers = Numbers.of(trial.config)
            state = self._initial(numbers, self.vectors, backbone)
            courses.append(Course(trial, stage, model, context(model), numbers, state, numbers.epochs))
        return courses

    def order(self, split: Split, epoch: int) -> Int[np.ndarray, "steps B"]:
        """An epoch's batches. In transductive training, the second half of each is unlabelled."""
        train = self.config.train
        rng = np.random.default_rng([train.order_seed, epoch])
        batches = epoch_batches(split.train, self.task.labels, train.batch_size, train.sampling, rng)
        if not train.transductive:
            return batches
        return np.hstack([batches, np.resize(rng.permutation(split.unlabelled), batches.shape)])

    def rows(self, batches: Int[np.ndarray, "steps B"]) -> Int[np.ndarray, "N 2"]:
        """One dispatch's photos and their roles: interleaved, and padded so that they divide among the devices."""
        size, roles = batches.shape[1], np.full(batches.shape[1], LABELLED)
        if self.config.train.transductive:
            roles[size // 2 :] = UNLABELLED
        padded = runtime.padded_size(size, hosts.count() * self.config.backbone.micro_batches)
        photos = pad(pad(batches, self.dispatcher.steps).T, padded)
        return np.stack([photos.ravel(), np.pad(roles, (0, padded - size)).repeat(self.dispatcher.steps)], 1)

    def batch(self, split: Split, photos: Indices, roles: Indices) -> Batch:
        labelled, labels = roles == LABELLED, np.zeros(len(photos), int)
        labels[labelled] = self.task.targets(split, photos[labelled])  # no other photo's label is looked up
        unlabelled = roles == UNLABELLED if self.config.train.transductive else None
        return Batch(self.inputs(photos), *runtime.shard((labels, labelled, unlabelled)))

    def trained(self, course: Course) -> Trained:
        return Trained(course.model, course.state.average or course.state.params, course.context.constants)

    def _compile(self, model: Model, whole: bool) -> Any:
        def forward(*arguments: Any) -> Any:
            outputs = self.forward(model, *arguments)
            return outputs if whole else outputs.scores

        return runtime.jit(forward, self.config.precision)

    def outputs(self, trained: Trained, split: Split, whole: bool = True) -> Any:
        """A function from inputs to all the model's outputs, or only its scores."""
        call, attributes = (
            self._compiled(trained.model, whole),
            runtime.replicate(self.task.table.matrix[split.classes]),
        )
        return lambda inputs: call(trained.params, trained.constants, inputs, attributes)

    def scores(self, split: Split, models: list[Trained]) -> Iterator[list[tuple[Float[np.ndarray, "B C"], Scored]]]:
        """Each model's scores on each batch of the split's test photos, from one pass over them."""
        calls, seen = [self.outputs(model, split, whole=False) for model in models], self.task.seen(split)
        for photos, batch in loaders.map_batches(lambda x: [f(x) for f in calls], self.inputs, split.test, "scoring"):
            yield [(scores, Scored.of(scores, self.task.targets(split, photos), seen)) for scores in batch]

    def score(self, split: Split, models: list[Trained]) -> list[Scored]:
        """As `scores`, in memory that does not grow with the number of classes."""
        batches = ([scored for _, scored in batch] for batch in self.scores(split, models))
        return [Scored.join(parts) for parts in zip(*batches, strict=True)]
