"""The papers' loss terms (Eq. 25-32), as pure functions.

Each takes a `mask` [B] of the rows that count, so that padding counts for nothing. Under `pmap` or
`shard_map`, give `axis_name`: every device then gets the whole batch's loss, and `jax.lax.pmean` of
the gradients is the whole batch's gradient.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from transzero_jax.nn.outputs import Outputs

Scalar = Float[Array, ""]
Terms = dict[str, Scalar]
Rows = Float[Array, "B N"]
Logits = Float[Array, "B C"]
Labels = Int[Array, " B"]
Seen = Bool[Array, " C"]
Mask = Bool[Array, " B"] | None
DISTANCES = ("l2", "l1", "kl", "reverse_kl", "jsd")


def batch_mean(values: Float[Array, " B"], mask: Mask = None, axis_name: str | None = None) -> Scalar:
    """The mean of the rows in `mask`, over all devices of `axis_name`."""
    mask = jnp.ones(len(values), bool) if mask is None else jnp.asarray(mask, bool)
    total, count = jnp.where(mask, values, 0).sum(), mask.sum()
    if axis_name is not None:
        total, count = jax.lax.psum((total, count), axis_name)
    return total / jnp.maximum(count, 1)


def cross_entropy(
    logits: Logits, labels: Labels, among: Seen | None = None, mask: Mask = None, axis_name: str | None = None
) -> Scalar:
    """ACE (Eq. 26), over all classes or those `among`."""
    where = None if among is None else jnp.broadcast_to(among, logits.shape)
    return batch_mean(optax.softmax_cross_entropy_with_integer_labels(logits, labels, where=where), mask, axis_name)


def self_calibration(
    logits: Logits, seen: Seen, mask: Mask = None, axis_name: str | None = None, *, per_image: bool = False
) -> Scalar:
    """SC as released: -log of the batch's mean unseen mass. It is zero where no class is unseen.

    That mean is inside the log, so a mean of the devices' losses would be another objective.
    `per_image` gives Eq. 27: each image's -log probabilities, summed over the unseen classes.
    """
    logits += jnp.where(seen, -1.0, 1.0)
    if per_image:
        return batch_mean(-jax.nn.log_softmax(logits).sum(-1, where=~seen), mask, axis_name)
    mass = _log_unseen_mass(logits, seen)
    if mask is not None:
        mass = jnp.where(mask, mass, -jnp.inf)
    top = jax.lax.stop_gradient(mass).max()  # which keeps a tiny mass from underflowing
    if axis_name is not None:
        top = jax.lax.pmax(top, axis_name)
    return -top - jnp.log(batch_mean(jnp.exp(mass - top), mask, axis_name))


def unseen_mass(logits: Logits, seen: Seen, mask: Mask = None, axis_name: str | None = None) -> Scalar:
    """QFSL's transductive term, for unlabelled photos of unseen classes: the mean of -log(unseen mass)."""
    return batch_mean(-_log_unseen_mass(logits, seen), mask, axis_name)


def _log_unseen_mass(logits: Logits, seen: Seen) -> Float[Array, " B"]:
    return jax.nn.logsumexp(jax.nn.log_softmax(logits), -1, where=~seen | seen.all())


def attribute_regression(
    attributes: Rows, targets: Rows, mask: Mask = None, axis_name: str | None = None, *, squared_norms: bool = False
) -> Scalar:
    """AR (Eq. 25). As released it is a mean over elements; `squared_norms` sums each row's, as in the paper."""
    return collaboration(attributes, targets, mask, axis_name, squared_norms=squared_norms)


def collaboration(
    a: Rows,
    b: Rows,
    mask: Mask = None,
    axis_name: str | None = None,
    *,
    distance: str = "l2",
    squared_norms: bool = False,
) -> Scalar:
    """f_SCL between the sub-nets' attribute scores (Eq. 28), or p_SCL between their logits (Eq. 29).

    `distance` is one of Table V's: "l2", "l1", or between the softmaxes "kl", "reverse_kl" or "jsd".
    """
    if distance not in DISTANCES:
        raise ValueError(f"distance is {distance!r}, and must be one of {DISTANCES}.")
    if distance in ("l1", "l2"):
        errors = jnp.abs(a - b) if distance == "l1" else optax.squared_error(a, b)
        return batch_mean(errors.sum(-1) if squared_norms else errors.mean(-1), mask, axis_name)
    p, q = jax.nn.log_softmax(a), jax.nn.log_softmax(b)
    middle = jnp.logaddexp(p, q) - jnp.log(2)
    pairs = {"kl": [(p, q)], "reverse_kl": [(q, p)], "jsd": [(p, middle), (q, middle)]}[distance]
    divergence = sum(optax.losses.kl_divergence_with_log_targets(y, x) for x, y in pairs) / len(pairs)
    return batch_mean(divergence, mask, axis_name)


def composite(
    *,
    ace: float = 1.0,
    sc: float = 0.2,
    ar: float = 1e-4,
    vat: float = 0.1,
    f_scl: float = 1e-3,
    p_scl: float = 0.01,
    transductive: float = 0.2,
    distance: str = "l2",
    seen_only: bool = False,
    squared_norms: bool = False,
    sc_per_image: bool = False,
    p_scl_on_probabilities: bool = False,
) -> Callable[..., tuple[Scalar, Terms]]:
    """The whole objective (Eq. 30-32), by default with the authors' weights for CUB.

    Each branch of the outputs gets ACE, SC and AR, and the one named "vat" is weighted by `vat`. Two
    branches also get f_SCL and p_SCL. The arguments are those of `config.loss`; weights may be traced.

    Returns:
        `loss(outputs, labels, seen, mask=None, axis_name=None, unlabelled=None)`, which gives the total
        and each term unweighted. `seen` [C] marks the training classes, and `unlabelled` [B] the rows
        that get the transductive term, which `mask` must leave out.

    Example:
        total, terms = composite(sc=0.2, ar=1e-4)(outputs, labels, seen, axis_name="batch")
    """
    weights = {"ace": ace, "sc": sc, "ar": ar, "transductive": transductive}

    def loss(
        outputs: Outputs,
        labels: Labels,
        seen: Seen,
        mask: Mask = None,
        axis_name: str | None = None,
        unlabelled: Mask = None,
    ) -> tuple[Scalar, Terms]:
        total, terms, seen = jnp.zeros(()), Terms(), jnp.asarray(seen, bool)
        if mask is not None:
            labels = jnp.where(mask, labels, 0)
        for name, attributes in outputs.branches.items():
            logits, targets = outputs.logits[name], outputs.classes[labels]
            own = {
                "ace": cross_entropy(logits, labels, seen if seen_only else None, mask, axis_name),
                "sc": self_calibration(logits, seen, mask, axis_name, per_image=sc_per_image),
                "ar": attribute_regression(attributes, targets, mask, axis_name, squared_norms=squared_norms),
            }
            if unlabelled is not None:
                own["transductive"] = unseen_mass(logits, seen, unlabelled, axis_name)
            terms |= {f"{name}_{term}": value for term, value in own.items()}
            total += (vat if name == "vat" else 1) * sum(weights[term] * value for term, value in own.items())
        if len(outputs.branches) == 2:
            soften = p_scl_on_probabilities and distance in ("l1", "l2")
            predictions = [jax.nn.softmax(x) if soften else x for x in outputs.logits.values()]
            for term, weight, (a, b) in (("f_scl", f_scl, outputs.branches.values()), ("p_scl", p_scl, predictions)):
                terms[term] = collaboration(a, b, mask, axis_name, distance=distance, squared_norms=squared_norms)
                total += weight * terms[term]
        return total, terms

    return loss
