"""A model of default `fit`, on the test photos."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import transzero_jax as tz
from experiments.rival.splits import DRAWS, Data, pair, shown
from transzero_jax.blend import Blend, Photos
from transzero_jax.config.settings import Flat
from transzero_jax.data.photos import photos_in
from transzero_jax.data.task import Task, by_class
from transzero_jax.evaluation.metrics import Scored
from transzero_jax.inference.explanation import stated
from transzero_jax.inference.scoring import task_loader
from transzero_jax.pipeline import loaders


class Run:
    def __init__(self, data: Data, folder: Path, names: bool, others: Sequence[Path], overrides: Flat) -> None:
        self.data, self.folder, self.others = data, folder, others
        self.results = tz.fit(data.folder, data.folder / "classes.csv", folder, overrides, names=names, report=False)
        self.model, test = tz.load(folder), data.task.split.test
        assert self.model.blend
        self.blend: Blend = self.model.blend
        self.photos, self.labels = self._look(data.task, test), data.task.labels[test]
        self.new = ~self.model.seen[self.labels]

    def _look(self, task: Task, photos: np.ndarray) -> Photos:
        load = task_loader(self.model, task, photos, cache=True)
        return loaders.gather(lambda x: self.model.look(*x), load, np.arange(len(photos)), "scoring")

    def scores(self) -> str:
        """With the 95% interval of the difference, from the same bootstrap draws of both."""
        calibration, rival = self.model.calibration, self.data.rival(self.data.task)
        ours = Scored.of(self.blend.scores(self.photos), self.labels, self.model.seen)

        def drawn(scored: Scored, calibration: float, seed: int) -> np.ndarray:
            return pair(scored.metrics(calibration, scored.resampled(np.random.default_rng(seed))))

        gains = [drawn(ours, calibration, seed) - drawn(rival, 0, seed) for seed in range(1_000)]
        low, high = (shown(bound, "+.1f") for bound in np.percentile(gains, [2.5, 97.5], 0))
        return (
            f"{shown(pair(ours.metrics(calibration)))} against {shown(pair(rival.metrics(0)))}, a gain from {low} to "
            f"{high}; {self.results['backbone']}; "
            + "forecast {acc:.0f} ({low:.0f}-{high:.0f})".format(**self.results["expected"])
        )

    def add(self) -> str:
        """Five photos of each new class are set aside to be added, and the rest are scored."""
        found: dict[str, list[np.ndarray]] = {}
        for rng in map(np.random.default_rng, range(DRAWS)):
            spare = [rows[:5] for rows in by_class(rng.permutation(np.flatnonzero(self.new)), self.labels).values()]
            rest, third = np.setdiff1d(range(len(self.labels)), np.concatenate(spare)), rng.permutation(len(spare))
            cases = {f"{count} each": [rows[:count] for rows in spare] for count in (0, 1, 2, 5)}
            for case, given in (cases | {"2 for a third": [spare[i][:2] for i in third[: len(spare) // 3]]}).items():
                rows = np.concatenate(given)
                blend = self.blend.with_classes(
                    self.blend.classes.with_photos(self.photos.take(rows).pooled, self.labels[rows])
                )
                scored = Scored.of(blend.scores(self.photos.take(rest)), self.labels[rest], self.model.seen)
                found.setdefault(case, []).append(pair(scored.metrics(self.model.calibration)))
        return "; ".join(f"{case} {shown(np.mean(scores, 0))}" for case, scores in found.items())

    def fits(self) -> str:
        def kept(blend: Blend, photos: Photos) -> float:
            return 100 * float(blend.fits(photos, blend.scores(photos)).mean())

        new, seen = self.photos.take(self.new), self.model.seen
        lines = [f"keeps {kept(self.blend, self.photos):.1f} (new classes {kept(self.blend, new):.1f})"]
        fewer = new._replace(scores=None if new.scores is None else new.scores[:, seen])
        withheld = kept(self.blend.with_classes(self.blend.classes.take(seen)), fewer)
        lines.append(f"turns away {100 - withheld:.0f} of withheld classes")
        for other in self.others:
            photos = photos_in(other / "train")
            photos = photos[:: len(photos) // 200 + 1]
            looks = self._look(dataclasses.replace(self.data.task, photos=photos), np.arange(len(photos)))
            lines.append(f"{100 - kept(self.blend, looks):.0f} of {other.name}")
        return ", ".join(lines)

    def traits(self) -> str:
        """On the new classes. A photo has an attribute if its class is above that one's median."""
        assert (traits := self.blend.traits)
        photos, labels, matrix = self.photos.take(self.new), self.labels[self.new], self.model.table.matrix
        has = matrix > np.median(matrix, 0)
        said = [
            [has[label, a] for a, _ in found[:5]]
            for label, found in zip(labels, stated(self.model, photos), strict=True)
        ]
        wrong = np.flatnonzero(self.model.calibrated(self.blend.scores(photos)).argmax(1) != labels)
        chances, truth = traits.probabilities(self.blend.scorer.solved, photos), has[labels]
        error = np.abs(np.bincount((chances * 10).astype(int).ravel(), (chances - truth).ravel())).sum() / truth.size
        gain = 1 - ((chances - truth) ** 2).mean() / ((has.mean(0) - truth) ** 2).mean()
        return (
            f"states {np.mean(list(map(len, said))):.1f}, {np.mean(np.concatenate(said)):.0%} true, and "
            f"{np.mean([true for i in wrong for true in said[i]]):.0%} on {len(wrong)} misclassified photos; "
            f"calibration error {error:.3f}, Brier score {gain:.0%} below the base rate's"
        )
