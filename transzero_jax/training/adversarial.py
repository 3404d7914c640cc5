"""The steps of f-VAEGAN and TF-VAEGAN, and the softmax classifier that is fitted to what they generate."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from transzero_jax.losses import Scalar
from transzero_jax.methods import Batch
from transzero_jax.methods.vaegan import VAEGAN, Dense
from transzero_jax.nn import unit
from transzero_jax.training.step import Context, HParams, TrainState, step_key

CRITIC_STEPS, CLASSIFIER_EPOCHS = 5, 25
# Without a floor, a critic that is flat for a while drives the penalty's weight so low that it then explodes.
LEAST_PENALTY = 0.01
Rows = Float[Array, "B N"]


def reconstruction(decoded: Rows, attributes: Rows) -> Scalar:
    """R: the decoder's L1 error, with more weight on the larger errors."""
    error = decoded - attributes
    return (jnp.abs(error) ** 2 * jnp.abs(unit(error))).sum(-1).mean()


def _own(tree: dict[str, Any], network: str) -> dict[str, Any]:
    return {name: value for name, value in tree.items() if name.startswith(network)}


@dataclasses.dataclass(frozen=True, eq=False)
class Adversarial:
    """`settings` is `config.generator`."""

    nets: VAEGAN
    settings: Any

    def _optimizer(self, network: str) -> optax.GradientTransformation:
        prefix = {"loop": "feedback_", "decoder": "decoder_"}.get(network, "")
        return optax.adam(getattr(self.settings, f"{prefix}learning_rate"), 0.5)

    def _run(self, params: Any, method: str, *arguments: Any) -> Any:
        return self.nets.apply({"params": params}, *arguments, method=method)

    def initial_state(self, seed: Int[Array, ""]) -> TrainState:
        x, z = jnp.zeros((1, self.nets.features)), jnp.zeros((1, self.nets.attributes))
        params = self.nets.init(jax.random.key(seed), x, z)["params"]
        networks = ("encoder", "generator", "critic", "decoder", "loop")
        optimizers = {network: self._optimizer(network).init(_own(params, network)) for network in networks}
        return TrainState(jnp.zeros((), jnp.int32), params, optimizers | {"penalty": jnp.float32(10)})

    def _update(self, state: TrainState, networks: list[str], objective: Any) -> tuple[TrainState, dict[str, Scalar]]:
        """One Adam step of each of `networks`. `objective` gives a total and its terms."""
        chosen = {name: value for network in networks for name, value in _own(state.params, network).items()}
        gradients, terms = jax.grad(lambda own: objective(state.params | own), has_aux=True)(chosen)
        params, optimizers = dict(state.params), dict(state.opt_state)
        for network in networks:
            updates, optimizers[network] = self._optimizer(network).update(
                _own(gradients, network), optimizers[network]
            )
            params |= optax.apply_updates(_own(params, network), updates)
        return TrainState(state.step, params, optimizers), terms

    def _reconstruct(self, params: Any, x: Rows, z: Rows, key: PRNGKeyArray, feedback: bool) -> tuple[Rows, Scalar]:
        """The VAE's logits for `x`, and its KL term."""
        mean, log_variance = self._run(params, "encode", x, z)
        noise = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
        kl = (mean**2 + jnp.exp(log_variance) - 1 - log_variance).sum(-1).mean() / 2
        return self._run(params, "generate", noise, z, self.settings.delta if feedback else None), kl

    def _critic_step(
        self, feedback: bool, state: TrainState, batch: tuple[Rows, Rows, PRNGKeyArray]
    ) -> tuple[TrainState, Any]:
        (x, z, key), settings = batch, self.settings
        if self.nets.feedback:
            state, _ = self._update(
                state, ["decoder"], lambda p: (settings.beta * reconstruction(self._run(p, "decode", x)[0], z), {})
            )
        latent_key, mixing_key = jax.random.split(key)
        fake = jax.nn.sigmoid(self._reconstruct(state.params, x, z, latent_key, feedback)[0])
        between = fake + jax.random.uniform(mixing_key, (len(x), 1)) * (x - fake)

        def objective(params: Any) -> tuple[Scalar, dict[str, Scalar]]:
            slopes = jax.grad(lambda y: self._run(params, "criticise", y, z).sum())(between)
            penalty = ((jnp.sqrt((slopes**2).sum(-1) + 1e-12) - 1) ** 2).mean()
            distance = (self._run(params, "criticise", x, z) - self._run(params, "criticise", fake, z)).mean()
            total = settings.gamma * (state.opt_state["penalty"] * penalty - distance)
            return total, {"wasserstein": distance, "penalty": penalty}

        return self._update(state, ["critic"], objective)

    def _round(
        self, feedback: bool, state: TrainState, xs: Array, zs: Array, key: PRNGKeyArray
    ) -> tuple[TrainState, Any]:
        """Critic and decoder steps on fresh batches, and then one generator step on the last."""
        keys, x, z, settings = jax.random.split(key, CRITIC_STEPS + 1), xs[-1], zs[-1], self.settings
        state, critics = jax.lax.scan(functools.partial(self._critic_step, feedback), state, (xs, zs, keys[1:]))
        critics = jax.tree.map(jnp.mean, critics)
        factor = jnp.select([critics["penalty"] > 1.05, critics["penalty"] < 1.001], [1.1, 1 / 1.1], 1)
        weight = jnp.maximum(state.opt_state["penalty"] * factor, LEAST_PENALTY)
        state = state._replace(opt_state=state.opt_state | {"penalty": weight})

        def objective(params: Any) -> tuple[Scalar, dict[str, Scalar]]:
            logits, kl = self._reconstruct(params, x, z, keys[0], feedback)
            fake, terms = jax.nn.sigmoid(logits), {"kl": kl}
            terms["bce"] = optax.sigmoid_binary_cross_entropy(logits, x).sum(-1).mean()
            total = terms["bce"] + kl - settings.gamma * self._run(params, "criticise", fake, z).mean()
            if self.nets.feedback:
                terms["r"] = reconstruction(self._run(params, "decode", fake)[0], z)
                total += settings.beta * terms["r"]
            return total, terms | critics | {"total": total}

        joint = self.nets.feedback and settings.joint_decoder
        trained = {"encoder": True, "generator": True, "loop": feedback, "decoder": joint}
        return self._update(state, [network for network, takes_part in trained.items() if takes_part], objective)

    def step(
        self, state: TrainState, batch: Batch, context: Context, hparams: HParams
    ) -> tuple[TrainState, dict[str, Scalar]]:
        """TF-VAEGAN has feedback in the second half of each epoch."""
        size = self.settings.batch_size
        xs, zs = (
            rows[: CRITIC_STEPS * size].reshape(CRITIC_STEPS, size, -1)
            for rows in (batch.inputs, unit(context.class_attributes)[batch.labels])
        )
        rounds = [functools.partial(self._round, feedback) for feedback in sorted({False, self.nets.feedback})]
        second_half = 2 * (state.step % context.epoch_steps) // context.epoch_steps
        state, terms = jax.lax.switch(second_half, rounds, state, xs, zs, step_key(hparams["seed"], state.step))
        return state._replace(step=state.step + 1), terms

    def classifier(
        self,
        params: Any,
        real: Rows,
        labels: Int[Array, " N"],
        unseen: Int[Array, " U"],
        classes: Rows,
        key: PRNGKeyArray,
    ) -> dict[str, Any]:
        """The parameters of a `Generative`, from real vectors of seen classes and synthetic ones of the `unseen`."""
        settings, (noise_key, start_key, order_key) = self.settings, jax.random.split(key, 3)
        made = unseen.repeat(settings.samples)
        noise = jax.random.normal(noise_key, (len(made), self.nets.attributes))
        fake = jax.nn.sigmoid(self._run(params, "generate", noise, unit(classes)[made], settings.synthesis_delta))
        x, y = jnp.concatenate([real, fake]), jnp.concatenate([labels, made])
        if self.nets.feedback:
            x = jnp.concatenate([x, *self._run(params, "decode", x)], -1)
        layer, optimizer = Dense(len(classes)), optax.adam(settings.classifier_learning_rate, 0.5)

        def update(carried: Any, rows: Int[Array, " B"]) -> tuple[Any, None]:
            def loss(weights: Any) -> Scalar:
                return optax.softmax_cross_entropy_with_integer_labels(layer.apply(weights, x[rows]), y[rows]).mean()

            updates, moments = optimizer.update(jax.grad(loss)(carried[0]), carried[1])
            return (optax.apply_updates(carried[0], updates), moments), None

        size, weights = min(settings.samples, len(x)), layer.init(start_key, x[:1])
        orders = jax.vmap(lambda k: jax.random.permutation(k, len(x)))(jax.random.split(order_key, CLASSIFIER_EPOCHS))
        batches = orders[:, : len(x) // size * size].reshape(-1, size)
        (weights, _), _ = jax.lax.scan(update, (weights, optimizer.init(weights)), batches)
        return {"softmax": weights["params"]} | _own(params, "decoder")
