"""From held-out classes to a blend: its weights, the backbones that it needs, and when a photo fits no class."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from transzero_jax.backbones.vectors import unit
from transzero_jax.blend.blend import Blend
from transzero_jax.blend.scorer import NETWORK, Scorer, Weights
from transzero_jax.blend.sources import Photos
from transzero_jax.blend.traits import cuts_of, fit_traits
from transzero_jax.blend.weights import Episode, episodes, fit_weights

KEPT = 0.95  # of the rightful photos that are taken for a trained class, and of those taken for another
NEEDLESS = 0.015  # the log loss that a backbone must save


def learn(folds: Sequence[Episode], scorer: Scorer, has_traits: bool) -> tuple[Blend, list[Episode]]:
    """The blend for `scorer`, which was solved from all the photos, and the folds in the views that it keeps."""
    cases, sources = episodes(folds), list(dict.fromkeys(source for fold in folds for source in fold.sources))
    evidence = sum(min(len(fold.labels), 10 * int((~fold.trained).sum())) for fold in folds)
    weights, loss = fit_weights(cases, sources, evidence)
    views = list(scorer.solved.centre)
    for view in views if len(views) > 1 else ():
        fewer = [source for source in sources if view not in source and (source, view) != (NETWORK, "vision")]
        if (alone := fit_weights(cases, fewer, evidence))[1] < loss + NEEDLESS:
            weights, kept = alone[0], [other for other in views if other != view]
            scorer = _keeping(scorer, kept)
            folds = [Episode(_keeping(f.scorer, kept), _only(f.photos, weights, kept), f.labels) for f in folds]
            break
    traits = fit_traits(folds, cuts_of(scorer.classes.attributes, scorer.classes.known)) if has_traits else None
    return Blend(scorer, weights, _bar(folds, weights), traits), list(folds)


def _keeping(scorer: Scorer, views: list[str]) -> Scorer:
    classes = scorer.classes._replace(means={view: scorer.classes.means[view] for view in views})
    return dataclasses.replace(scorer, solved=scorer.solved.keeping(views), classes=classes)


def _only(photos: Photos, weights: Weights, views: list[str]) -> Photos:
    pooled = {view: photos.pooled[view] for view in views}
    return photos._replace(pooled=pooled) if NETWORK in weights else Photos(pooled)


def _bar(folds: Sequence[Episode], weights: Weights) -> Float[np.ndarray, " K"]:
    """A photo of another kind has a low best score, or is unlike every class. Each sign counts by its spread.

    A class with photos is known better than one without, so a photo that is taken for it must reach further.
    """
    signs = np.concatenate([fold.scorer.signs(fold.photos, fold.scores(weights)) for fold in folds])
    shares, trained, bar = np.concatenate([fold.shares for fold in folds]), signs[:, 3], 1 / signs.std(0).clip(1e-6)
    bar[2:4] = 0
    sides = (shares * (side + 1e-3) for side in (1 - trained, trained))
    low, high = (np.quantile(signs @ bar, 1 - KEPT, weights=side, method="inverted_cdf") for side in sides)
    bar[2:4] = low, low - high
    return bar


def suspects(
    blend: Blend, photos: Photos, labels: Int[np.ndarray, " N"], temperature: float
) -> list[tuple[int, int, float]]:
    """Training photos that look like another class, once they are left out of their own: (photo, class, chance)."""
    scorer, found = blend.scorer, []
    solved, counts = scorer.solved, scorer.classes.counts
    for rows in np.array_split(np.flatnonzero(counts[labels] > 2), len(labels) // 2_000 + 1):
        some, own = photos.take(rows), labels[rows]
        sources, count = scorer.sources(some), counts[own, None]
        for view, x in solved.embed(some.pooled).items():
            others = (count * scorer.classes.means[view][own] - unit(some.pooled[view])) / (count - 1)
            others = unit((others - solved.centre[view]) @ solved.whiten[view])
            sources[f"photos:{view}"][np.arange(len(rows)), own] = (x * others).sum(1)
        scores = np.asarray(sum(scorer.weighted(sources, blend.weights).values())) / temperature
        chances = np.exp(scores - scores.max(1, keepdims=True))
        chances /= chances.sum(1, keepdims=True)
        doubted = np.flatnonzero((chances[np.arange(len(rows)), own] < 0.01) & (chances.max(1) > 0.8))
        found += [(int(rows[i]), int(chances[i].argmax()), float(chances[i].max())) for i in doubted]
    return sorted(found, key=lambda suspect: -suspect[2])
