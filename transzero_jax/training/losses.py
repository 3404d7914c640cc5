"""The loss terms of Eq. 25-32, and the transductive one. Rows of padding count for nothing."""

from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from transzero_jax.models.outputs import Outputs, unseen_bias

Scalar = Float[Array, ""]
Rows = Float[Array, "B N"]


class Batch(NamedTuple):
    """`mask` marks the labelled rows, and `unlabelled` those of transductive training. The rest is padding."""

    inputs: Any
    labels: Int[Array, " B"]
    mask: Bool[Array, " B"]
    unlabelled: Bool[Array, " B"] | None = None


class Loss(flax.struct.PyTreeNode):
    """The fields are those of `config.loss`. The weights are leaves, so changing one compiles nothing."""

    ace: float = 1.0
    sc: float = 0.2
    ar: float = 1e-4
    vat: float = 0.1
    f_scl: float = 1e-3
    p_scl: float = 0.01
    transductive: float = 0.2
    distance: str = flax.struct.field(False, default="l2")
    seen_only: bool = flax.struct.field(False, default=False)
    squared_norms: bool = flax.struct.field(False, default=False)
    sc_per_image: bool = flax.struct.field(False, default=False)
    p_scl_on_probabilities: bool = flax.struct.field(False, default=False)

    def __call__(self, outputs: Outputs, batch: Batch, seen: Bool[Array, " C"]) -> dict[str, Scalar]:
        """Each term unweighted, and their weighted sum as "total"."""
        terms, total, mask = dict[str, Scalar](), jnp.zeros(()), batch.mask
        for name, attributes in outputs.branches.items():
            logits = outputs.logits[name]
            own = {
                "ace": cross_entropy(logits, batch.labels, mask, seen if self.seen_only else None),
                "sc": self_calibration(logits, mask, seen, self.sc_per_image),
                "ar": self._apart(attributes, outputs.classes[batch.labels]).mean(where=mask),
            }
            if batch.unlabelled is not None:  # QFSL's term: the mean is outside the log
                own["transductive"] = -jax.nn.logsumexp(jax.nn.log_softmax(logits), -1, where=~seen).mean(
                    where=batch.unlabelled
                )
            terms |= {f"{name}_{term}": value for term, value in own.items()}
            total += (self.vat if name == "vat" else 1) * sum(getattr(self, term) * own[term] for term in own)
        if len(outputs.branches) == 2:
            soften = self.p_scl_on_probabilities and self.distance in ("l1", "l2")
            predictions = [jax.nn.softmax(x) if soften else x for x in outputs.logits.values()]
            for term, (avt, vat) in {"f_scl": outputs.branches.values(), "p_scl": predictions}.items():
                terms[term] = self._apart(avt, vat, self.distance).mean(where=mask)
                total += getattr(self, term) * terms[term]
        return terms | {"total": total}

    def _apart(self, a: Rows, b: Rows, distance: str = "l2") -> Float[Array, " B"]:
        """Eq. 25, 28 and 29, and Table V. As released, a norm is a mean over elements."""
        if distance in ("l1", "l2"):
            errors = jnp.abs(a - b) if distance == "l1" else (a - b) ** 2
            return errors.sum(-1) if self.squared_norms else errors.mean(-1)
        p, q = jax.nn.log_softmax(a), jax.nn.log_softmax(b)
        if distance == "jsd":
            middle = jnp.logaddexp(p, q) - jnp.log(2)
            return (_kl(p, middle) + _kl(q, middle)) / 2
        return _kl(p, q) if distance == "kl" else _kl(q, p)


def _kl(log_p: Rows, log_q: Rows) -> Float[Array, " B"]:
    return (jnp.exp(log_p) * (log_p - log_q)).sum(-1)


def cross_entropy(
    logits: Float[Array, "B C"], labels: Int[Array, " B"], mask: Bool[Array, " B"], among: Bool[Array, " C"] | None
) -> Scalar:
    """Eq. 26, over all classes or those `among`."""
    own = jnp.take_along_axis(logits, labels[:, None], 1)[:, 0]
    return (jax.nn.logsumexp(logits, -1, where=among) - own).mean(where=mask)


def self_calibration(
    logits: Float[Array, "B C"], mask: Bool[Array, " B"], seen: Bool[Array, " C"], per_image: bool = False
) -> Scalar:
    """Eq. 27, or as released, -log of the batch's mean unseen mass. Zero where no class is unseen."""
    log_probabilities = jax.nn.log_softmax(logits + unseen_bias(seen))
    if per_image:
        return -log_probabilities.sum(-1, where=~seen).mean(where=mask)
    unseen = ~seen | seen.all()
    return jnp.log(mask.sum()) - jax.nn.logsumexp(log_probabilities, where=mask[:, None] & unseen)
