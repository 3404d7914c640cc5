"""A config's model, backbone and data, put together so that any split can be trained and scored."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from ml_collections import ConfigDict

from transzero_jax import runtime
from transzero_jax.backbones.resnet import ResNet
from transzero_jax.data.task import Indices, Split
from transzero_jax.evaluation.metrics import Scored
from transzero_jax.layers.basic import Features, unit
from transzero_jax.layers.dropout import keep_mask
from transzero_jax.models import Model, build_model
from transzero_jax.models.closed_form import Moments
from transzero_jax.models.outputs import Outputs
from transzero_jax.parallel import hosts
from transzero_jax.parallel.threads import pad
from transzero_jax.pipeline import loaders
from transzero_jax.pipeline.sampling import epoch_batches
from transzero_jax.training import moments
from transzero_jax.training.dispatch import Dispatcher
from transzero_jax.training.inputs import Inputs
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
    """`trials` train side by side."""

    def __init__(self, inputs: Inputs, trials: int = 1) -> None:
        self.inputs, self.task, self.backbone = inputs, inputs.task, inputs.backbone
        self.config = config = inputs.config
        self.trains = config.model.kind != "eszsl"
        self.model = self.build(config)
        trained_part = self.model.clone(prototype_weight=0.0) if config.model.kind == "transzero" else self.model
        step = functools.partial(descend, functools.partial(self.forward, trained_part))
        self.dispatcher = Dispatcher(step, config.precision, runtime.steps_a_dispatch() if inputs.cache else 1, trials)
        self._compiled = functools.cache(self._compile)
        self._initial = runtime.jit(self._initial_state, out_shardings=runtime.sharding())
        self._summarise = runtime.jit(lambda x: moments.per_photo(x, getattr(self.model, "rms_pooling", False)))

    def build(self, config: ConfigDict) -> Model:
        derived = {
            "vector_width": self.inputs.vectors.shape[1],
            "rms_pooling": isinstance(self.backbone.module, ResNet),
        }
        return build_model(config.model.to_dict() | derived)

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
        at_once = len(images) // (settings.micro_batches * runtime.padded_size(1, hosts.count()))
        remat = settings.remat or self.backbone.needs_remat(at_once, images.shape[1])
        apply = functools.partial(self.backbone.apply, params, remat=remat)
        if settings.micro_batches == 1:
            return apply(images)
        parts = images.reshape(-1, settings.micro_batches, *images.shape[1:]).swapaxes(0, 1)
        features = jax.lax.map(jax.checkpoint(apply), parts)
        return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]), features)

    def _initial_state(self, numbers: Numbers, vectors: Float[Array, "A V"], backbone: Any) -> State:
        features = jax.tree.map(jnp.zeros_like, self.inputs.shapes)
        classes = jnp.zeros((2, len(self.task.table.attributes)))
        own = self.model.init({"params": jax.random.key(numbers.seed)}, features, classes).get("params", {})
        params = {"model": {**own, "vectors": unit(vectors)} if "vectors" in own else own} | backbone
        average = jax.tree.map(jnp.zeros_like, params) if self.config.train.averaging else None
        return State(jnp.zeros((), jnp.int32), params, numbers.optimizer.init(params), average)

    def moments(self, split: Split) -> Moments:
        return moments.measure(self._summarise, self.inputs.features, split.train, self.task.labels)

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
            state = self._initial(numbers, self.inputs.vectors, backbone)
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
        return Batch(self.inputs.load(photos), *runtime.shard((labels, labelled, unlabelled)))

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
        batches = loaders.map_batches(lambda x: [f(x) for f in calls], self.inputs.load, split.test, "scoring")
        for photos, batch in batches:
            yield [(scores, Scored.of(scores, self.task.targets(split, photos), seen)) for scores in batch]

    def score(self, split: Split, models: list[Trained]) -> list[Scored]:
        """As `scores`, in memory that does not grow with the number of classes."""
        batches = ([scored for _, scored in batch] for batch in self.scores(split, models))
        return [Scored.join(parts) for parts in zip(*batches, strict=True)]
