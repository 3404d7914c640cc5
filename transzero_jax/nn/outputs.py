"""What a model reads, and what it returns."""

from collections.abc import Mapping
from typing import NamedTuple

from jaxtyping import Array, Float

from transzero_jax.nn import ops


class Features(NamedTuple):
    """What a backbone makes of a batch of images. `regions` is None where only pooled vectors are at hand."""

    regions: Float[Array, "B H W F"]
    pooled: Float[Array, "B F"]


class Outputs(NamedTuple):
    """A model's outputs, in float32.

    Attributes:
        scores: the classes' scores, before calibration.
        attributes: the attributes' scores, fused over the branches.
        classes: the class attributes as the model read them, which AR regresses on.
        branches: each trained head's attribute scores, such as psi ("avt") and Psi ("vat").
        logits: each of those heads' class logits.
        stages: a vector for each photo at each stage of the model, for the report and the generators.
        attention: where the model looks for each attribute, if it does.
    """

    scores: Float[Array, "B C"]
    attributes: Float[Array, "B A"]
    classes: Float[Array, "C A"]
    branches: dict[str, Float[Array, "B A"]]
    logits: dict[str, Float[Array, "B C"]]
    stages: dict[str, Float[Array, "B D"]]
    attention: Float[Array, "B A H W"] | None = None

    @classmethod
    def of(
        cls,
        branches: Mapping[str, Float[Array, "B A"]],
        classes: Float[Array, "C A"],
        alpha: float = 0.5,
        scale: float = 1.0,
    ) -> "Outputs":
        """Eq. 33: `scale` times the products of attribute scores and classes. The first of two branches has `alpha`."""
        first, *second = branches.values()
        attributes = alpha * first + (1 - alpha) * second[0] if second else first
        logits = {name: scale * ops.exact(x, classes.T) for name, x in branches.items()}
        return cls(scale * ops.exact(attributes, classes.T), attributes, classes, dict(branches), logits, {})
