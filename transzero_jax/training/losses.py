"""The loss terms of Eq. 25-32. Rows of padding, where `mask` is false, count for nothing."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from transzero_jax.models.outputs import Outputs, unseen_bias

Scalar = Float[Array, ""]


@dataclasses.dataclass(frozen=True)
class Loss:
    """The fields are those of `config.loss`: the lambdas of Eq. 30-32, and two switches."""

    sc: float = 0.2
    ar: float = 1e-4
    vat: float = 0.1
    f_scl: float = 1e-3
    p_scl: float = 0.01
    seen_only: bool = False
    squared_norms: bool = False

    def __call__(
        self, outputs: Outputs, labels: Int[Array, " B"], mask: Bool[Array, " B"], seen: Bool[Array, " C"]
    ) -> dict[str, Scalar]:
        """Each term unweighted, and their weighted sum as "total"."""

        def distance(a: Float[Array, "B N"], b: Float[Array, "B N"]) -> Scalar:
            """Eq. 25, 28 and 29. As released, a mean over elements."""
            return ((a - b) ** 2).sum(-1).mean(where=mask) / (1 if self.squared_norms else a.shape[-1])

        terms, total = {}, jnp.zeros(())
        for name, attributes in outputs.branches.items():
            logits = outputs.logits[name]
            ace = cross_entropy(logits, labels, mask, seen if self.seen_only else None)
            sc = self_calibration(logits, mask, seen)
            ar = distance(attributes, outputs.classes[labels])
            terms |= {f"{name}_ace": ace, f"{name}_sc": sc, f"{name}_ar": ar}
            total += (self.vat if name == "vat" else 1) * (ace + self.sc * sc + self.ar * ar)
        if len(outputs.branches) == 2:
            terms |= {"f_scl": distance(*outputs.branches.values()), "p_scl": distance(*outputs.logits.values())}
            total += self.f_scl * terms["f_scl"] + self.p_scl * terms["p_scl"]
        return terms | {"total": total}


def cross_entropy(
    logits: Float[Array, "B C"], labels: Int[Array, " B"], mask: Bool[Array, " B"], among: Bool[Array, " C"] | None
) -> Scalar:
    """Eq. 26, over all classes or those `among`."""
    own = jnp.take_along_axis(logits, labels[:, None], 1)[:, 0]
    return (jax.nn.logsumexp(logits, -1, where=among) - own).mean(where=mask)


def self_calibration(logits: Float[Array, "B C"], mask: Bool[Array, " B"], seen: Bool[Array, " C"]) -> Scalar:
    """Eq. 27 as released: -log of the batch's mean unseen mass. Zero where no class is unseen."""
    log_probabilities = jax.nn.log_softmax(logits + unseen_bias(seen))
    unseen = ~seen | seen.all()
    return jnp.log(mask.sum()) - jax.nn.logsumexp(log_probabilities, where=mask[:, None] & unseen)
