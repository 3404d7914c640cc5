"""The generators of Table VIII in the one loop, on the backbone's pooled vectors or on TransZero++'s."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from transzero_jax import runtime
from transzero_jax.data.task import Indices, Split
from transzero_jax.layers.basic import unit
from transzero_jax.models import Model
from transzero_jax.models.vaegan import VAEGAN, Generative, vector
from transzero_jax.pipeline import loaders
from transzero_jax.training.adversarial import CRITIC_STEPS, Adversarial
from transzero_jax.training.dispatch import Dispatcher
from transzero_jax.training.inputs import Inputs
from transzero_jax.training.learner import Learner, Trained
from transzero_jax.training.loop import train
from transzero_jax.training.losses import Batch
from transzero_jax.training.step import Context, Numbers
from transzero_jax.training.trial import Course, Trial


class GenerativeLearner(Learner):
    """It takes one trial at a time. `base` trains TransZero++ first in each stage, if its features are wanted."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.settings, self.feedback = self.config.generator, self.config.generator.kind == "tf_vaegan"
        self.base = Learner(inputs) if self.settings.feature_epochs else None
        self._game: Adversarial | None = None
        self._reader: Trained | None = None

    def start(self, trials: list[Trial], split: Split, stage: str, models: list[Model] | None = None) -> list[Course]:
        (trial,), self._split = trials, split
        vectors = self._vectors(trial, split, stage)
        if trial.error:
            return []
        low, span = vectors.min(0), np.where(np.ptp(vectors, axis=0) > 0, np.ptp(vectors, axis=0), 1)
        self._real, attributes = (vectors - low) / span, self.task.table.matrix[split.classes]
        self._row = np.zeros(len(self.task.photos), int)
        self._row[split.train] = np.arange(len(split.train))
        if not self._game:
            nets = VAEGAN(self.settings.width, vectors.shape[1], attributes.shape[1], self.feedback)
            self._game = Adversarial(nets, self.settings)
            # Batches this small gain nothing from bfloat16.
            self.dispatcher = Dispatcher(self._game.step, "float32", runtime.steps_a_dispatch())
            self._fit = runtime.jit(self._game.classifier, self.config.precision, backward=True)
            self._begin = runtime.jit(self._game.initial_state, out_shardings=runtime.sharding())

        constants: dict[str, Any] = {"low": low, "span": span, "known": unit(attributes)}
        steps, numbers = np.int32(len(self.order(split, 0))), Numbers.of(trial.config)
        context = runtime.replicate(Context(steps, constants, attributes, self.task.seen(split)))
        base: Any = self._reader and self._reader.model
        model = Generative(self.settings.width, self.feedback, len(attributes), base)
        return [Course(trial, stage, model, context, numbers, self._begin(numbers.seed), numbers.epochs)]

    def _vectors(self, trial: Trial, split: Split, stage: str) -> np.ndarray:
        load = self.inputs.load
        if not self.base:
            return loaders.gather(lambda x: x.pooled, load, split.train, "reading features").astype(np.float32)
        (course,), epochs = self.base.start([trial], split, f"{stage}-features"), self.settings.feature_epochs
        course = dataclasses.replace(course, epochs=epochs, numbers=course.numbers.replace(epochs=epochs))
        train(self.base, split, [course])
        self._reader = self.base.trained(course)
        outputs = self.outputs(self._reader, split)
        return loaders.gather(lambda x: vector(outputs(x)), load, split.train, "reading features")

    def order(self, split: Split, epoch: int) -> Int[np.ndarray, "steps B"]:
        """Each step's row holds the batches of all its critic steps. TF-VAEGAN's epoch is two passes."""
        size, rng = self.settings.batch_size, np.random.default_rng([self.config.train.order_seed, epoch])
        steps = -(-len(split.train) // size) * (1 + self.feedback)
        return rng.choice(split.train, (steps, CRITIC_STEPS * size))

    def batch(self, split: Split, photos: Indices, roles: Indices) -> Batch:
        return runtime.shard(Batch(self._real[self._row[photos]], self.task.targets(split, photos), roles > 0))

    def trained(self, course: Course) -> Trained:
        context, labels = course.context, self.task.targets(self._split, self._split.train)
        unseen, key = np.flatnonzero(~np.asarray(context.seen)), jax.random.key(course.numbers.seed)
        params = self._fit(course.state.params, self._real, labels, unseen, context.class_attributes, key)
        if not self._reader:
            return Trained(course.model, {"model": params}, context.constants)
        params, constants = params | {"base": self._reader.params["model"]}, {"base": self._reader.constants}
        return Trained(course.model, {"model": params}, context.constants | constants)
