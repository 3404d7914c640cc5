"""The rival; and the blend, without its network so that it takes seconds, on other splits and on damaged data."""

import copy
import dataclasses
from pathlib import Path

import numpy as np

from transzero_jax.blend import Blend, tables
from transzero_jax.blend.forecast import Forecast, forecast
from transzero_jax.blend.learning import learn
from transzero_jax.blend.weights import Episode
from transzero_jax.config.defaults import complete
from transzero_jax.config.fitting import fit_config
from transzero_jax.data.tables import ClassTable
from transzero_jax.data.task import Split, Task, by_class
from transzero_jax.evaluation.calibration import fit_calibration
from transzero_jax.evaluation.metrics import Scored
from transzero_jax.methods import method_of
from transzero_jax.pipeline.inputs import Inputs
from transzero_jax.pipeline.tasks import task_of
from transzero_jax.training.blending import Blender
from transzero_jax.training.trainer import Trainer

DRAWS = 10


def pair(metrics: dict[str, float]) -> np.ndarray:
    return np.array([metrics["acc"], metrics["H"]])


def shown(scores: np.ndarray, form: str = ".1f") -> str:
    return " / ".join(format(score, form) for score in scores)


class Data:
    """A set's pooled vectors and texts."""

    def __init__(self, folder: Path) -> None:
        config = fit_config("best,names", 1_000, 1, True)
        config.data.update(source="folder", root=str(folder), table=str(folder / "classes.csv"))
        self.folder, self.task = folder, task_of(flat := complete(config))
        self.blender = Blender(Trainer(Inputs(method_of(flat), self.task)))

    def rival(self, task: Task, plain: bool = False) -> Scored:
        """The blend's backbone, photos and prompts, or if `plain` just "a photo of a NAME.", and no training."""
        split, blender = task.split, self.blender
        texts = [text[:1] if plain else text for text in tables.class_texts(task.table, True)[0]]
        scores = blender.pooled["language"][split.test] @ tables.read_texts(blender.trainer.inputs.language, texts)[0].T
        return Scored.of(scores, task.labels[split.test], task.seen(split))

    def fit(self, task: Task, table: ClassTable | None = None, names: bool = True) -> tuple[np.ndarray, Forecast]:
        """acc and H, and the forecast."""
        blend, folds, blender = self.blend(task, table or task.table, names)
        scored = [Scored.of(fold.scores(blend.weights), fold.labels, fold.trained) for fold in folds]
        metrics = blender.score(blend, None).metrics(float(np.mean(list(map(fit_calibration, scored)))))
        return pair(metrics), forecast(
            folds, blend.weights, blend.scorer, np.unique(task.labels[task.split.test_unseen])
        )

    def blend(self, task: Task, table: ClassTable, names: bool) -> tuple[Blend, list[Episode], Blender]:
        blender = copy.copy(self.blender)
        texts = tables.read_texts(blender.trainer.inputs.language, *tables.class_texts(table, names))
        blender.task, blender.classes = task, tables.described(table, texts[0], texts[1], blender.pooled)
        splits = task.folds(fit_config("best,names", len(task.split.train), 1, True).train.folds)
        folds = [Episode(blender.scorer(x), blender.photos(x, x.test, None), task.targets(x, x.test)) for x in splits]
        return *learn(folds, blender.scorer(task.split), False), blender

    def resplit(self, seed: int, photos: np.ndarray | None = None) -> Task:
        """A quarter of the classes are new: at random, or with an odd seed, groups of three that look alike."""
        task, rng = self.task, np.random.default_rng(seed)
        groups = by_class(rng.permutation(np.arange(len(task.labels)) if photos is None else photos), task.labels)
        classes = np.array(list(groups))
        most = int(np.median(np.unique_counts(task.labels[task.split.train]).counts))
        new = rng.permutation(classes)
        if seed % 2:
            looks = np.stack([self.blender.pooled["language"][group].mean(0) for group in groups.values()])
            near = [np.linalg.norm(looks - looks[classes == c], axis=1).argsort()[:3] for c in new]
            new = np.array(list(dict.fromkeys(classes[np.concatenate(near)])))
        new = new[: len(classes) // 4]
        old = [group for c, group in groups.items() if c not in new]
        cuts = [min(most, len(group) - max(len(group) // 5, 1)) for group in old]
        parts = (
            [group[:cut] for group, cut in zip(old, cuts, strict=True)],
            [group[cut:] for group, cut in zip(old, cuts, strict=True)],
        )
        split = Split(
            *(np.sort(np.concatenate(part)) for part in (*parts, [groups[c] for c in new])), task.split.classes
        )  # type: ignore[call-arg]
        return dataclasses.replace(task, split=split, originals=None)

    def splits(self) -> str:
        """Over other choices of new classes: the gain over the rival, and the forecast's error."""
        gains, errors, held = [], [], []
        for task in map(self.resplit, range(DRAWS)):
            scores, expected = self.fit(task)
            gains.append(scores - pair(self.rival(task).metrics(0)))
            errors.append(abs(expected.acc - scores[0]))
            held.append(expected.low <= scores[0] <= expected.high)
        return (
            f"mean gain {shown(np.mean(gains, 0), '+.1f')}, least {shown(np.min(gains, 0), '+.1f')}; the forecast is "
            f"off by {np.mean(errors):.1f}, and its interval holds {sum(held)} of {DRAWS}"
        )

    def shots(self) -> str:
        """acc among the new classes without names, before and after `fit` gets two photos of one of them."""
        task, found = self.task, []
        split, groups = task.split, by_class(task.split.test_unseen, task.labels)
        rest = np.concatenate([group[2:] for group in groups.values()])
        for given in [split.train[:0], *(group[:2] for group in list(groups.values())[:: len(groups) // 4][:4])]:
            more = dataclasses.replace(task, split=dataclasses.replace(split, train=np.union1d(split.train, given)))
            blend, _, blender = self.blend(more, task.table, names=False)
            scores = blend.scores(blender.photos(split, rest, None))
            found.append(Scored.of(scores, task.labels[rest], task.seen(split)).metrics(0)["acc"])
        return f"{found[0]:.1f} before, then {shown(np.array(found[1:]))}"

    def stress(self) -> str:
        task, table, rng = self.task, self.task.table, np.random.default_rng(0)
        codes = tuple(f"sku_{number:04d}" for number in rng.choice(10_000, len(table.names), replace=False))
        shuffled = dataclasses.replace(table, values=rng.permutation(table.values))
        labels, groups = task.labels.copy(), by_class(rng.permutation(task.split.train), task.labels)
        train = np.sort(np.concatenate([group[: rng.integers(2, len(group) + 1)] for group in groups.values()]))
        wrong = rng.choice(train, len(train) // 20, replace=False)
        labels[wrong] = [rng.choice([c for c in groups if c != label]) for label in labels[wrong]]
        damaged = dataclasses.replace(
            task, labels=labels, split=dataclasses.replace(task.split, train=train), originals=None
        )
        found = {
            "plain rival": pair(self.rival(task, plain=True).metrics(0)),
            "rival": pair(self.rival(task).metrics(0)),
            "whole": self.fit(task)[0],
            "no names": self.fit(task, names=False)[0],
            "coded names": self.fit(task, dataclasses.replace(table, names=codes))[0],
            "shuffled rows": self.fit(task, shuffled)[0],
            "cut and mislabelled": self.fit(damaged)[0],
        }
        return "; ".join(f"{case} {shown(scores)}" for case, scores in found.items())
