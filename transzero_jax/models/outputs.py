"""What every model returns."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

# The keys that `Outputs.stages` may have, in the order of the computation.
STAGES = ("backbone", "AVT encoder", "AVT decoder", "VAT encoder", "VAT decoder", "attribute scores")


class Outputs(NamedTuple):
    """`scores` has no calibration yet. `branches` holds each trained head's attribute scores, such as psi and Psi."""

    scores: Float[Array, "B C"]
    attributes: Float[Array, "B A"]
    classes: Float[Array, "C A"]
    branches: dict[str, Float[Array, "B A"]]
    logits: dict[str, Float[Array, "B C"]]
    stages: dict[str, Float[Array, "B D"]]
    attention: Float[Array, "B A H W"] | None = None


def unseen_bias(seen: Bool[Array, " C"]) -> Float[Array, " C"]:
    """The indicator of Eq. 27 and 33: +1 for unseen classes, -1 for seen ones."""
    return jnp.where(seen, -1.0, 1.0)
