"""A method, its backbone and its data, put together so that any split can be trained and scored."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from transzero_jax.data.task import Split
from transzero_jax.evaluation.metrics import Scored
from transzero_jax.losses import Scalar, Terms
from transzero_jax.methods import Batch, Method, TrainingData
from transzero_jax.nn import Outputs
from transzero_jax.parallel import devices, hosts
from transzero_jax.parallel.threads import chunks, lagged, pad
from transzero_jax.pipeline import loaders
from transzero_jax.pipeline.inputs import Inputs
from transzero_jax.pipeline.sampling import epoch_batches
from transzero_jax.training.dispatch import Dispatcher
from transzero_jax.training.finetune import tuned_features
from transzero_jax.training.optimizer import make_optimizer
from transzero_jax.training.stage import Stage, Trial
from transzero_jax.training.step import Context, HParams, TrainState, step_key, train_step

PADDING, LABELLED, UNLABELLED = range(3)


class Trained(NamedTuple):
    """A method with all its weights. `params` has "model", and "backbone" if that was fine-tuned."""

    method: Method
    params: dict[str, Any]
    constants: Any


class Trainer:
    """`trainings` counts a sweep's trials that train side by side. `optimizer` replaces the config's."""

    def __init__(self, inputs: Inputs, trainings: int = 1, optimizer: Any = None, method: Method | None = None) -> None:
        self.inputs, self.task, self.optimizer = inputs, inputs.task, optimizer
        self.method: Method = method or inputs.method
        self.config = self.method.config
        self.dtype = devices.compute_dtype(self.config.precision)
        # An accelerator finishes a step on cached features faster than the host can send the next.
        steps = devices.for_device(1, 8) if inputs.cache or not inputs.backbone else 1
        self.dispatcher = Dispatcher(self.step, self.dtype, steps, trainings)
        self._initial = devices.jit(self.initial_state, out_shardings=devices.sharding())
        self._compiled: dict[Any, Any] = {}

    def apply_fn(
        self,
        model: nn.Module,
        params: Any,
        constants: Any,
        inputs: Any,
        class_attributes: Float[Array, "C A"],
        key: PRNGKeyArray | None = None,
    ) -> Outputs:
        """The model's outputs, from features or, through a fine-tuned backbone, pixels. A `key` means training."""
        if "backbone" in params:
            inputs = tuned_features(self.inputs.backbone, self.config, params["backbone"], inputs, key)
        variables, rngs = {"params": params["model"], "constants": constants}, {} if key is None else {"dropout": key}
        return model.apply(variables, inputs, class_attributes, key is None, rngs=rngs)

    def step(self, state: TrainState, batch: Batch, context: Context, hparams: HParams) -> tuple[TrainState, Terms]:
        method, key = self.method.replace(hparams), step_key(hparams["seed"], state.step)

        def loss_fn(params: Any, batch: Batch) -> tuple[Scalar, Terms]:
            given = params, context.constants, batch.inputs, context.class_attributes, key
            return method.loss(self.apply_fn(method.model(), *given), batch, context.seen)

        return train_step(state, batch, loss_fn, self._optimizer(method, state.step / context.epoch_steps))

    def _optimizer(self, method: Method, epoch: Any) -> optax.GradientTransformation:
        return self.optimizer or make_optimizer(method.config, epoch)

    def initial_state(self, hparams: HParams, solved: Any, class_attributes: Any, backbone: Any) -> TrainState:
        """Parameters that were not solved for are drawn."""
        method, features = self.method.replace(hparams), jax.tree.map(jnp.zeros_like, self.inputs.shapes)
        rngs = {"params": jax.random.key(hparams["seed"])}
        _, variables = method.model().apply(solved, features, class_attributes, True, rngs=rngs, mutable="params")
        params = {"model": variables.get("params", {})} | backbone
        return TrainState.create(params, self._optimizer(method, 0.0), self.config.train.averaging)

    def start(self, trials: list[tuple[Trial, Method]], split: Split, name: str) -> list[Stage]:
        """Each trial at the beginning of a stage, with what its method solves for."""
        task, backbone = self.task, self.inputs.backbone
        attributes, seen = task.table.matrix[split.classes], task.seen(split)
        photos = task.targets(split, split.train), self.inputs.features.of(split.train)
        data = TrainingData(
            attributes, seen, self.inputs.vectors, *photos, bool(backbone and backbone.network.averaged)
        )
        tuned = {"backbone": backbone.params} if backbone and self.config.backbone.finetune else {}
        steps, stages = np.int32(len(self.order(split, 0))), []
        for trial, method in trials:
            solved = jax.tree.map(lambda x: np.asarray(x, np.float32), method.solve(data))
            context = devices.replicate(Context(steps, solved.get("constants", {}), attributes, seen))
            state = self._initial(method.with_role("traced"), solved, attributes, tuned)
            epochs = method.config.train.epochs if method.trains else 0
            stages.append(Stage(trial, name, split, method, context, state, epochs))
        return stages

    def order(self, split: Split, epoch: int) -> Int[np.ndarray, "steps B"]:
        """An epoch's batches. In transductive training, the second half of each is unlabelled."""
        train = self.config.train
        rng = np.random.default_rng([train.order_seed, epoch])
        batches = epoch_batches(split.train, self.task.labels, train.batch_size, train.sampling, rng)
        if not train.transductive:
            return batches
        return np.hstack([batches, np.resize(rng.permutation(split.unlabelled), batches.shape)])

    def loader(self, split: Split) -> loaders.Loader:
        """From one dispatch's batches to this host's `Batch`: interleaved, and padded to divide among the devices."""
        load, transductive, steps = self.inputs.load, self.config.train.transductive, self.dispatcher.steps

        def read(batches: Int[np.ndarray, "steps B"]) -> Batch:
            size, roles = batches.shape[1], np.full(batches.shape[1], LABELLED)
            if transductive:
                roles[size // 2 :] = UNLABELLED
            padded = devices.padded_size(size, hosts.count() * self.config.backbone.micro_batches)
            photos = hosts.share(pad(pad(batches, steps).T, padded).ravel())
            roles, labels = hosts.share(np.pad(roles, (0, padded - size)).repeat(steps)), np.zeros(len(photos), int)
            labelled = roles == LABELLED
            labels[labelled] = self.task.targets(split, photos[labelled])  # no other photo's label is looked up
            unlabelled = roles == UNLABELLED if transductive else None
            return Batch(load.read(photos), *devices.shard((labels, labelled, unlabelled)))

        return loaders.Loader(read, lambda batch: batch._replace(inputs=load.finish(batch.inputs)))

    def advance(self, stages: list[Stage], should_pause: Callable[[int], bool]) -> list[Stage]:
        """Steps until the epoch ends or `should_pause(steps taken)`, and returns the stages that moved.

        Resumed trials may stand at different steps. The hindmost go first, until they meet the next.
        Trials that differ only in how they are scored are trained once.
        """
        (epoch, start), dispatcher, split = min(s.position for s in stages), self.dispatcher, stages[0].split
        stop = min((step for e, step in (s.position for s in stages) if e == epoch and step > start), default=None)
        moving = {s: repr(s.method.with_role("traced")) for s in stages if s.position == (epoch, start)}
        distinct = {key: stage for stage, key in moving.items()}
        hparams = [stage.method.with_role("traced") for stage in distinct.values()]
        dispatcher.load([stage.state for stage in distinct.values()], hparams, stages[0].context)
        groups = chunks(self.order(split, epoch)[start:stop], dispatcher.steps)

        def dispatch() -> Iterator[tuple[int, Any]]:
            for group, batch in zip(groups, self.loader(split).batches(groups), strict=True):
                yield len(group), dispatcher.advance(batch, len(group))
                if should_pause(len(group)) or failed:
                    return

        losses, failed = {key: list[dict[str, float]]() for key in distinct}, False
        for count, terms in lagged(dispatch()):  # reads a call's losses only once the next is under way
            values = np.reshape(list(jax.device_get(terms).values()), (len(terms), dispatcher.slots, -1))[..., :count]
            for slot, own in enumerate(losses.values()):
                own += [dict(zip(terms, step, strict=True)) for step in values[:, slot].T.tolist()]
            failed = not np.isfinite(values[:, : len(losses)]).all()
        states = dict(zip(distinct, dispatcher.unload(), strict=True))
        for stage, key in moving.items():
            stage.take(states[key] if stage is distinct[key] else jax.tree.map(jnp.copy, states[key]), losses[key])
        return list(moving)

    def trained(self, stage: Stage) -> Trained:
        return Trained(stage.method, stage.state.average or stage.state.params, stage.context.constants)

    def outputs(self, trained: Trained, split: Split, only_scores: bool = False) -> Callable[[Any], Any]:
        """A compiled function from inputs to all the model's outputs, or only its scores."""
        model, attributes = trained.method.model(), devices.replicate(self.task.table.matrix[split.classes])

        def forward(*arguments: Any) -> Any:
            outputs = self.apply_fn(model, *arguments)
            return outputs.scores if only_scores else outputs

        call = self._compiled.setdefault((repr(model), only_scores), devices.jit(forward, self.dtype))
        return lambda inputs: call(trained.params, trained.constants, inputs, attributes)

    def scores(self, split: Split, models: list[Trained]) -> Iterator[list[tuple[Float[np.ndarray, "B C"], Scored]]]:
        """Each model's scores on each batch of the split's test photos, from one pass over them."""
        calls, seen = [self.outputs(model, split, only_scores=True) for model in models], self.task.seen(split)
        batches = loaders.map_batches(lambda x: [f(x) for f in calls], self.inputs.load, split.test, "scoring")
        for photos, batch in batches:
            yield [(scores, Scored.of(scores, self.task.targets(split, photos), seen)) for scores in batch]

    def score(self, split: Split, models: list[Trained]) -> list[Scored]:
        """As `scores`, in memory that does not grow with the number of classes."""
        batches = ([scored for _, scored in batch] for batch in self.scores(split, models))
        return [Scored.join(parts) for parts in zip(*batches, strict=True)]
