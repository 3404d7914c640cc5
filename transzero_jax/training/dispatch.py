"""Compiling a step for the devices: one run over all of them, or several trials side by side."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from transzero_jax.methods import Batch
from transzero_jax.nn import cpu
from transzero_jax.parallel import devices, hosts
from transzero_jax.training.step import Context, HParams, Step, TrainState

Terms = dict[str, Float[Array, "*slots steps"]]


class Dispatcher:
    """One compiled, donating call takes up to `steps` steps for each of `trials`.

    A single trial is data-parallel over the devices of all hosts. Several are divided among this
    host's devices, and all read the same batch.
    """

    def __init__(self, step: Step, dtype: DTypeLike, steps: int = 1, trials: int = 1) -> None:
        self.step, self.steps, self.stacked = step, steps, trials > 1
        self.slots = devices.padded_size(trials) if self.stacked else 1
        function: Any = self._several_steps
        if self.stacked:
            mine, shared = PartitionSpec("batch"), PartitionSpec()
            specs = {"in_specs": (mine, shared, shared, mine, mine), "out_specs": mine}
            function = jax.shard_map(self._several_trials, mesh=devices.sharding().mesh, check_vma=False, **specs)
        self.program = devices.jit(function, dtype, backward=True, donate_argnums=0)

    def _several_steps(
        self, state: TrainState, batches: Batch, context: Context, hparams: HParams, count: Int[Array, ""]
    ) -> tuple[TrainState, Terms]:
        """The first `count` batches. Their rows are interleaved, so that each is spread over all devices."""

        def one(state: TrainState, i: Any) -> tuple[TrainState, Any]:
            batch = jax.tree.map(lambda x: x.reshape(-1, self.steps, *x.shape[1:])[:, i], batches)
            return self.step(state, batch, context, hparams)

        if self.steps == 1 and not self.stacked:
            state, terms = one(state, 0)
            return state, {name: value[None] for name, value in terms.items()}

        def body(i: Array, carried: tuple[TrainState, Terms]) -> tuple[TrainState, Terms]:
            state, terms = one(carried[0], i if self.steps > 1 else 0)
            return state, {name: carried[1][name].at[i].set(value) for name, value in terms.items()}

        names = jax.eval_shape(one, state, 0)[1]
        return jax.lax.fori_loop(0, count, body, (state, {name: jnp.zeros(self.steps) for name in names}))

    def _several_trials(
        self, states: TrainState, batches: Batch, context: Context, hparams: HParams, counts: Int[Array, " slots"]
    ) -> tuple[TrainState, Terms]:
        return jax.lax.map(lambda x: self._several_steps(x[0], batches, context, *x[1:]), (states, hparams, counts))

    def load(self, states: Sequence[TrainState], hparams: Sequence[HParams], context: Context) -> None:
        """Takes the trials on. A single state is used up."""
        self._trials, self._context = len(states), hosts.join(devices.replicate(context))
        self._state, self._hparams = self._pack(states), self._pack(hparams)

    def _pack(self, trees: Sequence[Any]) -> Any:
        if not self.stacked:
            return hosts.join(devices.replicate(jax.tree.map(jnp.asarray, trees[0])))
        padded = [*trees, *[trees[-1]] * (self.slots - len(trees))]
        return devices.shard(jax.tree.map(lambda *leaves: np.stack(leaves), *jax.device_get(padded)))

    def advance(self, batches: Batch, count: int) -> Terms:
        counts = np.where(np.arange(self.slots) < self._trials, count, 0) if self.stacked else count
        self._state, terms = self.program(self._state, hosts.join(batches), self._context, self._hparams, counts)
        # On a CPU, running ahead gains nothing, and a second call would take its scratch memory at once.
        return jax.block_until_ready(terms) if cpu.active() else terms

    def unload(self) -> list[TrainState]:
        state, self._state = hosts.local(self._state), None
        if not self.stacked:
            return [state]
        stack = jax.device_get(state)
        return [devices.replicate(jax.tree.map(lambda x, i=i: x[i], stack)) for i in range(self._trials)]
