"""f-VAEGAN and TF-VAEGAN: networks that make a class's features from its attributes, and the classifier on them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from transzero_jax.layers.basic import Features, affine, unit
from transzero_jax.models.closed_form import constant
from transzero_jax.models.outputs import Outputs
from transzero_jax.models.transzero import TransZero


class Dense(nn.Module):
    """A linear map of its joined inputs, which starts at N(0, 0.02^2)."""

    width: int

    @nn.compact
    def __call__(self, *inputs: Float[Array, "B _"]) -> Float[Array, "B O"]:
        x = jnp.concatenate(inputs, -1)
        kernel = self.param("kernel", nn.initializers.normal(0.02), (x.shape[-1], self.width))
        return affine(x, kernel, self.param("bias", nn.initializers.zeros, (self.width,)))


def _phi(x: Array) -> Array:
    return nn.leaky_relu(x, 0.2)


class SemanticDecoder(nn.Module):
    width: int
    attributes: int

    @nn.compact
    def __call__(self, x: Float[Array, "B F"]) -> tuple[Float[Array, "B A"], Float[Array, "B W"]]:
        """The attributes that `x` shows, and the hidden layer."""
        hidden = _phi(Dense(self.width)(x))
        return unit(Dense(self.attributes)(hidden)), hidden


class VAEGAN(nn.Module):
    """With `feedback` it is TF-VAEGAN. Each network's parameters lie under names that begin with its own."""

    width: int
    features: int
    attributes: int
    feedback: bool

    def setup(self) -> None:
        self.encoder = [Dense(n) for n in (self.width, 2 * self.attributes, 2 * self.attributes)]
        self.generator = [Dense(self.width), Dense(self.features)]
        self.critic = [Dense(self.width), Dense(1)]
        self.decoder = SemanticDecoder(self.width, self.attributes)
        self.loop = [Dense(self.width), Dense(self.width)]

    def encode(self, x: Float[Array, "B F"], z: Float[Array, "B A"]) -> list[Float[Array, "B A"]]:
        """The latent's mean and log-variance."""
        first, second, last = self.encoder
        return jnp.split(last(_phi(second(_phi(first(x, z))))), 2, -1)

    def generate(self, noise: Float[Array, "B A"], z: Float[Array, "B A"], delta: float | None) -> Float[Array, "B F"]:
        """The features' logits. Feedback comes from a first sample of the same noise, with weight `delta`."""
        hidden = _phi(self.generator[0](noise, z))
        if self.feedback and delta is not None:
            seen = jax.lax.stop_gradient(self.decoder(nn.sigmoid(self.generator[1](hidden)))[1])
            hidden += delta * _phi(self.loop[1](_phi(self.loop[0](seen))))
        return self.generator[1](hidden)

    def criticise(self, x: Float[Array, "B F"], z: Float[Array, "B A"]) -> Float[Array, " B"]:
        return self.critic[1](_phi(self.critic[0](x, z)))[:, 0]

    def decode(self, x: Float[Array, "B F"]) -> tuple[Float[Array, "B A"], Float[Array, "B W"]]:
        return self.decoder(x)

    def __call__(self, x: Float[Array, "B F"], z: Float[Array, "B A"]) -> Float[Array, " B"]:
        """Runs every network once, to initialise them."""
        return self.criticise(self.generate(self.encode(x, z)[0], z, 1.0), z)


def vector(outputs: Outputs) -> Float[Array, "B F"]:
    """TransZero++'s features: the mean of each decoder's output, and the attribute scores read from them."""
    means = [x for name, x in outputs.stages.items() if name.endswith("decoder")]
    return jnp.concatenate([*means, outputs.attributes], -1)


class Generative(nn.Module):
    """A linear softmax on min-max scaled vectors: the backbone's, or those of `base`.

    It has weights for the classes that it was fitted to, and finds them by their attributes.
    """

    width: int
    feedback: bool
    classes: int
    base: TransZero | None = None

    @nn.compact
    def __call__(self, features: Features, class_attributes: Float[Array, "C A"]) -> Outputs:
        classes, x = unit(class_attributes), features.pooled.astype(jnp.float32)
        outputs = Outputs(x, x, classes, {}, {}, {"backbone": x})
        if self.base:
            outputs = self.base(features, class_attributes)
            x = vector(outputs)
        x = (x - constant(self, "low", x.shape[-1:])) / constant(self, "span", x.shape[-1:], 1.0)
        if self.feedback:
            x = jnp.concatenate([x, *SemanticDecoder(self.width, classes.shape[-1], name="decoder")(x)], -1)
        logits = Dense(self.classes, name="softmax")(x)
        known = constant(self, "known", (self.classes, classes.shape[-1]))
        attributes = outputs.attributes if self.base else nn.softmax(logits) @ known
        return outputs._replace(scores=logits[:, (classes @ known.T).argmax(1)], attributes=attributes)
