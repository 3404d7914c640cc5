"""Our recipe: a small TransZero on standardised features, with cosine logits, beside closed-form prototypes."""

from collections.abc import Iterator

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from transzero_jax.config.settings import Setting
from transzero_jax.methods import prototypes
from transzero_jax.methods.data import TrainingData, pool
from transzero_jax.methods.method import Variables, register_method
from transzero_jax.methods.transzero_pp import TransZeroPPMethod, WithVectors
from transzero_jax.nn import Features, Outputs, unit


def compressed(attributes: Float[Array, "C A"], power: float) -> Float[Array, "C A"]:
    """A signed `power` below 1, which gives rare attributes their say, in rows of unit length."""
    return unit(jnp.sign(attributes) * jnp.abs(attributes) ** power)


class Best(WithVectors):
    """Each of its parts is there if `BestMethod.solve` has made constants for it."""

    cosine_scale: float
    attribute_power: float
    prototype_weight: float
    class_sharpness: float

    def __call__(
        self, features: Features, class_attributes: Float[Array, "C A"], deterministic: bool = True
    ) -> Outputs:
        constants, regions, vectors = self.variables.get("constants", {}), features.regions, self.vectors()
        if "region_mean" in constants:
            regions = (regions.astype(jnp.float32) - constants["region_mean"]) / constants["region_std"]
            vectors = unit(vectors - vectors.mean(0)) * vectors.shape[1] ** 0.5
        outputs = self.network(regions, vectors, class_attributes, deterministic)
        if "centre" in constants:  # a class is how it differs from the typical seen one
            classes = unit(compressed(class_attributes, self.attribute_power) - constants["centre"])
            branches = {name: unit(x) for name, x in outputs.branches.items()}
            cosines = Outputs.of(branches, classes, self.network.alpha, self.cosine_scale)
            outputs = cosines._replace(stages=outputs.stages, attention=outputs.attention)
        if solved := constants.get("prototypes"):
            cosine = prototypes.score(solved, pool(features, "rms" in solved), outputs.classes, self.class_sharpness)
            gain = (self.cosine_scale or 1) * cosine - outputs.scores
            weight = 1 - (1 - self.prototype_weight) * solved.get("attention_left", 1)
            outputs = outputs._replace(scores=outputs.scores + weight * gain)
        return outputs


@register_method("best")
class BestMethod(TransZeroPPMethod):
    settings = {
        "model.standardize": True,
        "model.cosine_scale": Setting(10.0, 0),
        "model.attribute_power": Setting(0.5, 0.1, 1),
        "model.prototype_weight": Setting(0.6, 0, 1, role="scoring"),
        "model.feature_ridge": Setting(1.0, 1e-6, role="scoring"),
        "model.class_ridge": Setting(0.2, 1e-6, role="scoring"),
        "model.class_sharpness": Setting(0.7, 1e-6, role="scoring"),
        "model.few_classes": Setting(100, 0, role="scoring"),
        "model.width": 96,
        "model.ffn_width": 96,
        "model.encoder_layers": 0,
        "model.self_attention": False,
        "model.vat": False,
        "model.dropout": 0.0,
        "model.avt_init": 0.2,
        "loss.sc": 0.0,
        "loss.ar": 0.1,
        "loss.seen_only": True,
        "loss.squared_norms": True,
        "train.epochs": 10,
        "train.calibration": 0.0,
        "train.optimizer": "adamw",
        "train.learning_rate": 3e-3,
        "train.weight_decay": 0.05,
        "train.schedule": "cosine",
        "train.averaging": True,
    }

    def model(self) -> nn.Module:
        own = self.config.model
        fields = own.cosine_scale, own.attribute_power, own.prototype_weight, own.class_sharpness
        return Best(self.network(normalize_regions=not own.standardize), own.normalize_vectors, *fields)

    def solve(self, data: TrainingData) -> Variables:
        own, rms, classes = self.config.model, data.averaged, data.class_attributes[data.seen]
        constants: Variables = {}
        if own.standardize:
            constants |= {"region_mean": data.moments(rms).region_mean, "region_std": data.moments(rms).region_std}
        if own.cosine_scale:
            classes = compressed(classes, own.attribute_power)
            constants["centre"] = classes.mean(0)
            classes -= constants["centre"]
        if own.prototype_weight:
            # Attention needs many classes to learn what an attribute looks like; the prototypes need few.
            few = float(np.clip((own.few_classes - len(classes)) / max(0.6 * own.few_classes, 1), 0, 1))
            moments = data.moments(rms).within(0.9 * few) if few else data.moments(rms)
            ridges = own.feature_ridge * 4**few, own.class_ridge
            solved = prototypes.solve(moments, np.asarray(unit(classes)), own.class_sharpness, *ridges)
            solved["attention_left"] = np.array(1 - 0.625 * few)
            constants["prototypes"] = solved | ({"rms": np.ones(())} if rms else {})
        return super().solve(data) | {"constants": constants}

    def conflicts(self) -> Iterator[str]:
        yield from super().conflicts()
        if self.config.backbone.finetune and self.config.model.prototype_weight:
            yield "Prototypes need frozen features, not backbone.finetune. Set model.prototype_weight=0."
