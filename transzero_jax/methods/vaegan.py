"""f-VAEGAN and TF-VAEGAN: networks that make a class's features from its attributes, and the classifier on them."""

from collections.abc import Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from transzero_jax import registry
from transzero_jax.backbones import vectors
from transzero_jax.config.settings import CORE, Setting
from transzero_jax.data.tables.table import ClassTable
from transzero_jax.errors import InputError, some
from transzero_jax.methods.method import Method, Variables, method_of, register_method
from transzero_jax.nn import Features, Outputs, ops, unit


class Dense(nn.Module):
    """A linear map of its joined inputs, which starts at N(0, 0.02^2)."""

    width: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, *inputs: Float[Array, "B _"]) -> Float[Array, "B O"]:
        x = jnp.concatenate(inputs, -1)
        kernel = self.param("kernel", nn.initializers.normal(0.02), (x.shape[-1], self.width))
        return ops.matmul(x, kernel, self.dtype, self.param("bias", nn.initializers.zeros, (self.width,))).astype(
            x.dtype
        )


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
    base: nn.Module | None = None

    @nn.compact
    def __call__(
        self, features: Features, class_attributes: Float[Array, "C A"], deterministic: bool = True
    ) -> Outputs:
        constants, classes, x = self.variables["constants"], unit(class_attributes), features.pooled.astype(jnp.float32)
        outputs, known = Outputs(x, x, classes, {}, {}, {}), constants["known"]
        if self.base:
            outputs = self.base(features, class_attributes)
            x = vector(outputs)
        x = (x - constants["low"]) / constants["span"]
        if self.feedback:
            x = jnp.concatenate([x, *SemanticDecoder(self.width, classes.shape[-1], name="decoder")(x)], -1)
        logits = Dense(len(known), name="softmax")(x)
        attributes = outputs.attributes if self.base else nn.softmax(logits) @ known
        return outputs._replace(scores=logits[:, ops.exact(classes, known.T).argmax(1)], attributes=attributes)


@register_method("f_vaegan")
class FVAEGAN(Method):
    """It has a step of its own, in adversarial.py. With `generator.feature_epochs`, `base` is trained first."""

    feedback = False
    settings = {
        "generator.feature_epochs": Setting(0, 0),
        "generator.width": Setting(4096, 1),
        "generator.batch_size": Setting(64, 1),
        "generator.learning_rate": Setting(1e-4, 0),
        "generator.gamma": Setting(10.0, 0),
        "generator.samples": Setting(300, 1),
        "generator.classifier_learning_rate": Setting(1e-3, 0),
    }

    def __init__(self, flat: Mapping[str, Any]) -> None:
        super().__init__(flat)
        self.base: Method | None = None
        if (epochs := self.config.generator.feature_epochs) and self.config.model.kind not in ("f_vaegan", "tf_vaegan"):
            self.base = method_of(self.flat | {"generator.kind": "none", "train.epochs": epochs})
        self.needs_regions = bool(self.base and self.base.needs_regions)
        self.needs_attribute_vectors = bool(self.base and self.base.needs_attribute_vectors)

    @classmethod
    def reads(cls, flat: Mapping[str, Any]) -> dict[str, Setting]:
        shared = (*CORE, "train.epochs", "train.patience", "train.order_seed")
        own = {key: setting for key, setting in cls.declared().items() if key in shared or key.startswith("generator.")}
        return own | registry.methods[flat["model.kind"]].declared() if flat["generator.feature_epochs"] else own

    def model(self) -> nn.Module:
        return Generative(self.config.generator.width, self.feedback, self.base and self.base.model())

    def conflicts(self) -> Iterator[str]:
        if self.config.generator.kind == "none":
            yield f"{self.name} is a generator. Name it as generator.kind, not as model.kind."
        if self.config.backbone.finetune:
            yield "backbone.finetune cannot be used with a generator, which needs frozen features. Turn it off."
        if self.config.train.transductive:
            yield "train.transductive is a loss term, which the generators do not have. Turn it off."
        if self.base and not self.base.trains:
            yield f"generator.feature_epochs needs a trained model, which {self.base.name} is not. Set it to 0."
        yield from self.base.conflicts() if self.base else ()

    def check_classes(self, variables: Variables, table: ClassTable) -> None:
        rows = vectors.unit(table.matrix.astype(float))  # in NumPy, since an accelerator's products are too coarse
        known = np.asarray(variables["constants"]["known"], float)
        distances = ((rows**2).sum(1)[:, None] - 2 * rows @ known.T + (known**2).sum(1)).min(1)
        if new := [name for name, distance in zip(table.names, distances, strict=True) if distance > 2e-4]:
            raise InputError(
                f"A generative model has weights only for the classes it was trained with, not for {some(new)}. "
                "Train another, in a new --workdir, with them in the table."
            )


@register_method("tf_vaegan")
class TFVAEGAN(FVAEGAN):
    feedback = True
    settings = {
        "generator.feedback_learning_rate": Setting(1e-5, 0),
        "generator.decoder_learning_rate": Setting(1e-4, 0),
        "generator.beta": Setting(0.01, 0),
        "generator.delta": Setting(1.0, 0),
        "generator.synthesis_delta": Setting(1.0, 0),
        "generator.joint_decoder": True,
    }
