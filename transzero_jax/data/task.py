"""A zero-shot problem: photos, their classes, what describes the classes, and the splits."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from transzero_jax.data.images import Photo
from transzero_jax.data.tables.table import ClassTable
from transzero_jax.errors import InputError, some

Indices = Int[np.ndarray, " N"]
NO_PHOTOS = np.zeros(0, int)
MAX_VALIDATION_PHOTOS = 50_000


@dataclasses.dataclass(frozen=True)
class Split:
    """Photos to train on, photos to score, and the classes that compete, all as indices."""

    train: Indices
    test_seen: Indices
    test_unseen: Indices
    classes: Indices
    extra: Indices | None = None

    @property
    def unlabelled(self) -> Indices:
        """What transductive training sees without labels: `extra` photos, or else the unseen test ones."""
        return self.test_unseen if self.extra is None else self.extra

    @property
    def test(self) -> Indices:
        return np.concatenate([self.test_seen, self.test_unseen])


@dataclasses.dataclass(frozen=True)
class Task:
    """`validation` is the source's own division of the training photos, if it has one.

    `release` names the split files' edition, and `keypoints` is the folder of CUB's part annotations.
    A task may bring its own `features`, as (regions [N,H,W,F] or None, pooled [N,F]), and then needs no backbone;
    and its own `attribute_vectors`, and then needs no text encoder.
    `originals` gives for each photo the first of its copies, and `notes` say what the source left out or doubted.
    """

    name: str
    photos: Sequence[Photo]
    labels: Indices
    table: ClassTable
    split: Split
    validation: tuple[Indices, Indices] | None = None
    release: str | None = None
    keypoints: Path | None = None
    features: tuple[np.ndarray | None, np.ndarray] | None = None
    attribute_vectors: np.ndarray | None = None
    originals: Indices | None = None
    notes: tuple[str, ...] = ()

    def version(self) -> dict[str, Any]:
        """What tells this split from others."""
        parts = {name: getattr(self.split, name) for name in ("train", "test_seen", "test_unseen")}
        digest = hashlib.sha256(np.concatenate(list(parts.values()), dtype=np.int64).tobytes()).hexdigest()[:16]
        return {"release": self.release, "digest": digest} | {name: len(photos) for name, photos in parts.items()}

    def seen(self, split: Split) -> Bool[np.ndarray, " C"]:
        """Which of the split's classes it trains on."""
        return np.isin(split.classes, self.labels[split.train])

    def targets(self, split: Split, photos: Indices) -> Indices:
        """The photos' classes, as positions among the split's."""
        return np.searchsorted(split.classes, self.labels[photos])

    def folds(self, count: int) -> list[Split]:
        """Validation splits, made of training photos alone, each with other classes held out.

        The first is the source's own, if it has one. They are the same for every seed.
        A photo that is validated on counts once, and none of its copies is trained on.
        """
        originals = np.arange(len(self.labels)) if self.originals is None else self.originals
        photos = self.split.train[originals[self.split.train] == self.split.train]
        classes = np.unique(self.labels[photos])
        if len(classes) < 4:
            raise InputError(
                f"{self.name} has photos of {len(classes)} classes, too few to hold some out for validation. "
                "Give photos of at least 4."
            )
        rng = np.random.default_rng(0)
        order, size = rng.permutation(classes), max(len(classes) // 4, 2)
        if self.validation:
            own = np.unique(self.labels[self.validation[1]])
            order, size = np.concatenate([own, order[~np.isin(order, own)]]), len(own)
        return [self._fold(rng.permutation(photos), np.roll(order, -i * size)[:size], originals) for i in range(count)]

    def _fold(self, photos: Indices, held_out: Indices, originals: Indices) -> Split:
        groups = by_class(photos, self.labels)
        classes = np.array(list(groups))
        seen = [group for label, group in groups.items() if label not in held_out]
        most = max(MAX_VALIDATION_PHOTOS // len(classes), 1)
        cuts = [np.clip(len(group) // 5, 1, most) if len(group) > 1 else 0 for group in seen]
        if not any(cuts):
            raise InputError(f"{self.name} has one distinct photo a class, and none for validation. Add photos.")
        kept, train = np.concatenate([group[cut:] for group, cut in zip(seen, cuts, strict=True)]), self.split.train
        return Split(
            train=np.sort(train[np.isin(originals[train], kept) & np.isin(self.labels[train], self.labels[kept])]),
            test_seen=np.sort(np.concatenate([group[:cut] for group, cut in zip(seen, cuts, strict=True)])),
            test_unseen=np.sort(np.concatenate([groups[label][:most] for label in held_out])),
            classes=classes,
        )

    def check(self, source: object) -> None:
        """Refuses splits that leak. `source` is the file to blame."""
        split, fix = self.split, "Correct the split."
        counts = np.bincount(np.concatenate([split.train, split.test]))
        if len(repeated := np.flatnonzero(counts > 1)):
            raise InputError(
                f"{source}: the splits overlap, in {some((self.photos[i] for i in repeated.tolist()), 1)}. {fix}"
            )
        pairs = {
            "are both seen and unseen": np.intersect1d(self.labels[split.train], self.labels[split.test_unseen]),
            "are tested as seen, but have no training photos": np.setdiff1d(
                self.labels[split.test_seen], self.labels[split.train]
            ),
        }
        if self.validation:
            pairs["are in both training and validation"] = np.intersect1d(*(self.labels[p] for p in self.validation))
        for fault, classes in pairs.items():
            if len(classes):
                raise InputError(f"{source}: classes {some(self.table.names[c] for c in classes)} {fault}. {fix}")


def by_class(photos: Indices, labels: Indices) -> dict[int, Indices]:
    """Each class's photos, in the order given."""
    ordered = photos[np.argsort(labels[photos], kind="stable")]
    classes, starts = np.unique(labels[ordered], return_index=True)
    return dict(zip(classes.tolist(), np.split(ordered, starts[1:]), strict=True))
