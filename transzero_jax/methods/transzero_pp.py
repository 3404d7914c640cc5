"""TransZero++, as its authors released it."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
from jaxtyping import Array, Float

from transzero_jax import losses
from transzero_jax.config.settings import Setting, choice, weight
from transzero_jax.methods.data import TrainingData
from transzero_jax.methods.method import Batch, Method, Variables, register_method
from transzero_jax.nn import Features, Outputs, TransZeroPP, unit
from transzero_jax.parallel.devices import compute_dtype


class CompositeLoss(Method):
    """A method whose loss is `losses.composite`, with the settings of the terms that each branch gets."""

    settings = {
        "loss.ace": weight(1.0),
        "loss.sc": weight(0.2),
        "loss.ar": weight(1e-4),
        "loss.transductive": weight(0.2),
        "loss.seen_only": False,
        "loss.squared_norms": False,
        "loss.sc_per_image": False,
    }

    def loss(self, outputs: Outputs, batch: Batch, seen: losses.Seen) -> tuple[losses.Scalar, losses.Terms]:
        loss = losses.composite(**vars(self.config.loss))
        return loss(outputs, batch.labels, seen, batch.mask, unlabelled=batch.unlabelled)


class WithVectors(nn.Module):
    """A network together with the attribute-name vectors, which are trained with it."""

    network: TransZeroPP
    normalize_vectors: bool

    def vectors(self) -> Float[Array, "A V"]:
        vectors = self.get_variable("params", "vectors")
        return unit(vectors) if self.normalize_vectors else vectors

    def __call__(
        self, features: Features, class_attributes: Float[Array, "C A"], deterministic: bool = True
    ) -> Outputs:
        return self.network(features.regions, self.vectors(), class_attributes, deterministic)


@register_method("transzero")
class TransZeroPPMethod(CompositeLoss):
    needs_attribute_vectors = True
    settings = {
        "model.width": Setting(300, 1),
        "model.ffn_width": Setting(512, 1),
        "model.encoder_layers": Setting(1, 0),
        "model.decoder_layers": Setting(1, 0),
        "model.heads": Setting(1, 1),
        "model.encoder_heads": Setting(1, 1),
        "model.geometry": choice("sinusoids", "learnt", "none"),
        "model.embed_relu": False,
        "model.full_w_att": False,
        "model.self_attention": True,
        "model.dropout": Setting(0.4, 0, 0.99),
        "model.normalize_vectors": False,
        "model.avt": True,
        "model.vat": True,
        "model.avt_init": Setting(1.0, 0),
        "model.vat_init": Setting(0.0, 0),
        "model.alpha": Setting(0.9, 0, 1, role="scoring"),
        "loss.vat": weight(0.1),
        "loss.f_scl": weight(1e-3),
        "loss.p_scl": weight(0.01),
        "loss.distance": choice(*losses.DISTANCES),
        "loss.p_scl_on_probabilities": False,
    }

    def network(self, **more: Any) -> TransZeroPP:
        fields = {field.name for field in dataclasses.fields(TransZeroPP)}
        given = {name: value for name, value in vars(self.config.model).items() if name in fields}
        return TransZeroPP(**given, **more, dtype=compute_dtype(self.config.precision))

    def model(self) -> nn.Module:
        return WithVectors(self.network(), self.config.model.normalize_vectors)

    def solve(self, data: TrainingData) -> Variables:
        return {"params": {"vectors": unit(data.attribute_vectors)}}

    def conflicts(self) -> Iterator[str]:
        network = self.network()
        for key in ("heads", "encoder_heads"):
            if network.width % getattr(network, key):
                yield f"model.{key}={getattr(network, key)} does not divide model.width={network.width}. Change either."
        if not (network.avt or network.vat):
            yield "model.avt and model.vat are both off, which leaves no model. Keep one."
