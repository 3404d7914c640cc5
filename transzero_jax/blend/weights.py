"""The sources' weights, by least log loss on held-out classes."""

import dataclasses
import functools
from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Float, Int

from transzero_jax.blend.scorer import GROUPS, KNOTS, TEXTS, Scorer, Weights
from transzero_jax.blend.sources import Photos
from transzero_jax.evaluation.metrics import photo_weights

SHOTS = (0, 0, 0, 1, 2, 5)
MISLABELLED = 0.02  # so that one wrong label cannot cost a source its weight
MOST_SCORES = 100_000
NAME_WEIGHT = 70.0  # where too few photos can say: about the scale at which SigLIP was trained


@dataclasses.dataclass(frozen=True, eq=False)
class Episode:
    """Photos that a `scorer` was not solved from, and their classes."""

    scorer: Scorer
    photos: Photos
    labels: Int[np.ndarray, " N"]

    @functools.cached_property
    def sources(self) -> dict[str, Float[np.ndarray, "N C"]]:
        return self.scorer.sources(self.photos)

    @property
    def trained(self) -> np.ndarray:
        return self.scorer.classes.places >= 0

    @functools.cached_property
    def shares(self) -> Float[np.ndarray, " N"]:
        """Trained and held-out classes count for half each, and each class alike within its half."""
        shares = photo_weights(self.labels, self.trained)
        return (shares / shares.sum()).astype(np.float32)

    def scores(self, weights: Weights) -> Float[np.ndarray, "N C"]:
        return np.asarray(sum(self.scorer.weighted(self.sources, weights).values()))

    def sample(self, rows: Int[np.ndarray, " M"], rng: np.random.Generator) -> "Episode":
        """Some of those photos, as many as can be scored quickly."""
        rows = rng.permutation(rows)[: max(MOST_SCORES // len(self.trained), 500)]
        return Episode(self.scorer, self.photos.take(rows), self.labels[rows])

    def varied(self, nameless: float, rng: np.random.Generator) -> "Episode":
        """As the model will be used: some held-out classes have a few photos, and a share of the names is nonsense."""
        classes, nonsense, given = self.scorer.classes, self.scorer.nonsense, [np.zeros(0, int)]
        for label in np.flatnonzero(~self.trained):
            own = rng.permutation(np.flatnonzero(self.labels == label))
            given.append(own[:-1][: rng.choice(SHOTS)])
        rows = np.concatenate(given)
        classes = classes.with_photos(self.photos.take(rows).pooled, self.labels[rows])
        if classes.names.any():
            lost = rng.random(len(classes.names)) < nameless
            classes = classes._replace(names=np.where(lost[:, None], nonsense.mean(0), classes.names))
        episode = Episode(dataclasses.replace(self.scorer, classes=classes), self.photos, self.labels)
        return episode.sample(np.setdiff1d(np.arange(len(self.labels)), rows), rng)


def episodes(folds: Sequence[Episode]) -> list[tuple[Episode, float]]:
    """Each fold as it is and in several variations, with their shares of the loss."""
    rng, found = np.random.default_rng(0), []
    for fold in folds:
        found.append((fold.sample(np.arange(len(fold.labels)), rng), 0.4 / len(folds)))
        found += [(fold.varied(share, rng), 0.1 / len(folds)) for share in (0, 0, 0, 0.1, 0.2, 0.5)]
    return found


def fit_weights(
    cases: Sequence[tuple[Episode, float]], sources: Collection[str], evidence: int
) -> tuple[Weights, float]:
    """Weights that are not negative, and their loss. Those of like classes are drawn together.

    `evidence` counts the independent cases that the loss stands for, against the prior.
    """
    from scipy.optimize import minimize

    stacks = [
        np.stack([case.sources.get(source, 0 * case.sources["offset"]) for source in sources]) for case, _ in cases
    ]
    is_offset, is_name = (np.array([source == one for source in sources])[:, None] for one in ("offset", TEXTS[0]))
    scale = np.where(is_offset, 1, np.mean([x.std(2).mean(1) for x in stacks], 0)[:, None].clip(1e-2))
    prior = is_name * NAME_WEIGHT * scale * (np.arange(GROUPS) < GROUPS - 1)
    steps = np.diff(np.eye(len(KNOTS)), axis=0)
    ties = np.vstack([np.kron(np.eye(2), steps), np.kron([[1, -1]], np.eye(len(KNOTS)))])
    penalty = np.eye(GROUPS) / 2**2
    penalty[:-1, :-1] = np.eye(GROUPS - 1) / 6**2 + ties.T @ ties / 1.5**2
    strength = np.where(is_offset, 0.05, 1) / evidence

    def log_loss(weights: Float[np.ndarray, "K G"]) -> tuple[float, Float[np.ndarray, "K G"]]:
        total, gradient = 0.0, np.zeros_like(weights)
        for stack, (case, share) in zip(stacks, cases, strict=True):
            groups, own = case.scorer.groups, (np.arange(len(case.labels)), case.labels)
            logits = np.einsum("knc,kc->nc", stack, (weights / scale).astype(np.float32) @ groups.T)
            odds = np.exp((logits - logits.max(1, keepdims=True)).clip(-40))
            chances = odds / odds.sum(1, keepdims=True)
            likelihood = chances[own] + MISLABELLED / len(groups)
            total -= share * float(case.shares @ np.log(likelihood))
            pull = share * case.shares * chances[own] / likelihood
            chances[own] -= 1
            gradient += np.einsum("knc,nc->kc", stack, chances * pull[:, None]) @ groups / scale
        return total, gradient

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(prior.shape)
        (loss, gradient), pull = log_loss(weights), strength * (weights - prior) @ penalty
        return loss + float((pull * (weights - prior)).sum()) / 2, (gradient + pull).ravel()

    signed = is_offset | (np.arange(GROUPS) == GROUPS - 1)
    bounds = [(None if free else 0, None) for free in signed.ravel()]
    options = {"maxiter": 150, "maxcor": 30, "ftol": 1e-5}
    start = np.where(signed, 0, 0.5).ravel()
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x.reshape(
        prior.shape
    )
    return dict(zip(sources, (best / scale).astype(np.float32), strict=True)), log_loss(best)[0]
