"""The Attribute Prototype Network (Xu et al., 2020) on frozen features: a method in one file, outside the package.

transzero train --import experiments/apn.py --config=cub --config.model.kind=apn

Its decorrelation loss is left out, since it needs the attributes to be grouped by body part.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

import transzero_jax as tz
from transzero_jax import losses
from transzero_jax.methods import Batch
from transzero_jax.nn import Features, Outputs, unit


class APN(nn.Module):
    """A global branch scores the classes. A prototype for each attribute finds it among the regions."""

    scale: float

    @nn.compact
    def __call__(
        self, features: Features, class_attributes: Float[Array, "C A"], deterministic: bool = True
    ) -> Outputs:
        classes, regions = unit(class_attributes), unit(features.regions)
        regions = nn.Dense(regions.shape[-1], kernel_init=lambda _, shape, dtype: jnp.eye(*shape, dtype=dtype))(regions)
        whole = nn.Dense(classes.shape[1], name="head")(regions.mean((1, 2)))
        maps = nn.Dense(classes.shape[1], name="prototypes")(regions).transpose(0, 3, 1, 2)
        outputs = Outputs.of({"global": unit(whole), "local": maps.max((2, 3))}, classes, alpha=1, scale=self.scale)
        return outputs._replace(attention=nn.softmax(self.scale * maps, axis=(2, 3)))


def spread(maps: Float[Array, "B A H W"]) -> Float[Array, " B"]:
    """The compactness loss: each map's mass, weighted by its squared distance from the map's peak."""
    rows, columns = jnp.indices(maps.shape[2:]) / max(maps.shape[2:])
    peak = maps.reshape(*maps.shape[:2], -1).argmax(-1)[..., None, None]
    distances = (rows - rows.ravel()[peak]) ** 2 + (columns - columns.ravel()[peak]) ** 2
    return (maps * distances).sum((2, 3)).mean(1)


@tz.register_method("apn")
class APNMethod(tz.Method):
    settings = {
        "model.scale": tz.Setting(20.0, low=0),
        "loss.regression": tz.Setting(1.0, low=0, role="traced"),
        "loss.compactness": tz.Setting(0.2, low=0, role="traced"),
        "train.learning_rate": 1e-3,
        "train.epochs": 30,
    }

    def model(self) -> nn.Module:
        return APN(self.config.model.scale)

    def loss(self, outputs: Outputs, batch: Batch, seen: losses.Seen) -> tuple[losses.Scalar, losses.Terms]:
        found, wanted = outputs.branches["local"], outputs.classes[batch.labels]
        terms = {
            "class": losses.cross_entropy(outputs.scores, batch.labels, seen, batch.mask),
            "regression": losses.attribute_regression(found, wanted, batch.mask, squared_norms=True),
            "compactness": losses.batch_mean(spread(outputs.attention), batch.mask),
        }
        weights = vars(self.config.loss) | {"class": 1}
        return sum(weights[name] * term for name, term in terms.items()), terms
