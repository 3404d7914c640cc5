"""The generators of Table VIII in the one loop, on the backbone's pooled vectors or on TransZero++'s."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from transzero_jax.data.task import Split
from transzero_jax.methods import Batch, Method
from transzero_jax.methods.vaegan import VAEGAN, vector
from transzero_jax.nn import unit
from transzero_jax.parallel import devices, hosts
from transzero_jax.parallel.threads import pad
from transzero_jax.pipeline import loaders
from transzero_jax.pipeline.inputs import Inputs
from transzero_jax.training.adversarial import CRITIC_STEPS, Adversarial
from transzero_jax.training.callbacks import Callback
from transzero_jax.training.dispatch import Dispatcher
from transzero_jax.training.loop import train
from transzero_jax.training.stage import Stage, Trial
from transzero_jax.training.step import Context
from transzero_jax.training.trainer import Trained, Trainer


class GenerativeTrainer(Trainer):
    """It takes one trial at a time. `base` trains TransZero++ first in each stage, if its features are wanted."""

    def __init__(self, inputs: Inputs, optimizer: Any, callbacks: Sequence[Callback]) -> None:
        super().__init__(inputs)
        self.settings, self.feedback, self.callbacks = self.config.generator, inputs.method.feedback, callbacks
        self.base = inputs.method.base and Trainer(inputs, 1, optimizer, inputs.method.base)
        self._game: Adversarial | None = None
        self._reader: Trained | None = None

    def start(self, trials: list[tuple[Trial, Method]], split: Split, name: str) -> list[Stage]:
        ((trial, method),) = trials
        vectors = self._vectors(trial, split, name)
        if trial.error:
            return []
        low, span = vectors.min(0), np.where(np.ptp(vectors, axis=0) > 0, np.ptp(vectors, axis=0), 1)
        self._real, attributes = (vectors - low) / span, self.task.table.matrix[split.classes]
        if not self._game:
            nets = VAEGAN(self.settings.width, vectors.shape[1], attributes.shape[1], self.feedback)
            self._game = Adversarial(nets, self.settings)
            # Batches this small gain nothing from bfloat16.
            self.dispatcher = Dispatcher(self._game.step, jnp.float32, devices.for_device(1, 8))
            self._fit = devices.jit(self._game.classifier, self.dtype, backward=True)
            self._initial = devices.jit(self._game.initial_state, out_shardings=devices.sharding())
        constants, steps = {"low": low, "span": span, "known": unit(attributes)}, np.int32(len(self.order(split, 0)))
        context = devices.replicate(Context(steps, constants, attributes, self.task.seen(split)))
        return [Stage(trial, name, split, method, context, self._initial(self.config.seed), self.config.train.epochs)]

    def _vectors(self, trial: Trial, split: Split, name: str) -> Float[np.ndarray, "N F"]:
        load = self.inputs.load
        if not self.base:
            return loaders.gather(lambda x: x.pooled, load, split.train, "reading features").astype(np.float32)
        (stage,) = self.base.start([(trial, self.base.method)], split, f"{name}-features")
        train(self.base, [stage], self.callbacks)
        self._reader = self.base.trained(stage)
        outputs = self.outputs(self._reader, split)
        return loaders.gather(lambda x: vector(outputs(x)), load, split.train, "reading features")

    def order(self, split: Split, epoch: int) -> Int[np.ndarray, "steps B"]:
        """Rows of `split.train`, for all the critic steps of each step. TF-VAEGAN's epoch is two passes."""
        size, rng = self.settings.batch_size, np.random.default_rng([self.config.train.order_seed, epoch])
        steps = -(-len(split.train) // size) * (2 if self.feedback else 1)
        return rng.choice(len(split.train), (steps, CRITIC_STEPS * size))

    def loader(self, split: Split) -> loaders.Loader:
        def read(batches: Int[np.ndarray, "steps B"]) -> Batch:
            padded = devices.padded_size(batches.shape[1], hosts.count())
            rows = hosts.share(pad(pad(batches, self.dispatcher.steps).T, padded).ravel())
            return devices.shard(Batch(self._real[rows], self.task.targets(split, split.train[rows]), None))

        return loaders.Loader(read)

    def trained(self, stage: Stage) -> Trained:
        context, labels = stage.context, self.task.targets(stage.split, stage.split.train)
        unseen, key = np.flatnonzero(~np.asarray(context.seen)), jax.random.key(self.config.seed)
        params = self._fit(stage.state.params, self._real, labels, unseen, context.class_attributes, key)
        if not self._reader:
            return Trained(stage.method, {"model": params}, context.constants)
        params, constants = params | {"base": self._reader.params["model"]}, {"base": self._reader.constants}
        return Trained(stage.method, {"model": params}, context.constants | constants)
