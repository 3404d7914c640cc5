"""Validation for a blend: the network is trained on each fold, and held-out classes weigh it against the rest."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from transzero_jax.blend import Blend, Photos, tables
from transzero_jax.blend.blend import kind_of
from transzero_jax.blend.forecast import forecast
from transzero_jax.blend.learning import learn, suspects
from transzero_jax.blend.scorer import Scorer
from transzero_jax.blend.sources import solve
from transzero_jax.blend.traits import VISIBLE
from transzero_jax.blend.weights import Episode
from transzero_jax.data.task import Indices, Split, Task
from transzero_jax.evaluation.calibration import fit_calibration, fit_temperature
from transzero_jax.evaluation.metrics import Scored, intervals
from transzero_jax.evaluation.results import Results
from transzero_jax.evaluation.stored import save_scores
from transzero_jax.files import bare
from transzero_jax.parallel import hosts
from transzero_jax.parallel.threads import chunks
from transzero_jax.pipeline import loaders
from transzero_jax.runs.folder import Record
from transzero_jax.training.callbacks import Callback
from transzero_jax.training.loop import train
from transzero_jax.training.stage import Trial
from transzero_jax.training.trainer import Trained, Trainer


class Blender:
    """Holds every photo's pooled vectors, and the vectors of the table's texts."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.task, inputs = trainer, trainer.task, trainer.inputs
        table, names = self.task.table, trainer.config.blend.kind == "names"
        texts = *tables.class_texts(table, names), *tables.fixed_texts(table, names)
        *described, self.words, self.nonsense = tables.read_texts(inputs.language, *texts)
        self.pooled = inputs.pooled()
        self.classes = tables.described(table, described[0], described[1], self.pooled)

    def scorer(self, split: Split) -> Scorer:
        pooled, labels = Photos(self.pooled).take(split.train).pooled, self.task.targets(split, split.train)
        return Scorer(*solve(pooled, labels, self.classes.take(split.classes), self.words), self.nonsense)

    def photos(self, split: Split, chosen: Indices, trained: Trained | None) -> Photos:
        """With what the network makes of them, if there is one."""
        photos = Photos(self.pooled).take(chosen)
        if not trained:
            return photos
        outputs = self.trainer.outputs(trained, split)
        found = loaders.gather(lambda x: outputs(x)[:2], self.trainer.inputs.load, chosen, "scoring")
        return Photos(photos.pooled, *found)

    def score(self, blend: Blend, trained: Trained | None) -> Scored:
        """On the test photos."""
        split, parts = self.task.split, []
        for chosen in chunks(split.test, 2_000):
            scores = blend.scores(self.photos(split, chosen, trained))
            parts.append(Scored.of(scores, self.task.targets(split, chosen), self.task.seen(split)))
        return Scored.join(parts)

    def validate(self, trials: list[Trial], splits: list[Split], callbacks: Sequence[Callback]) -> None:
        """Gives each trial its blend. The network trains for all its epochs, since its weight says what it is worth."""
        folds: dict[Trial, list[Episode]] = {trial: [] for trial in trials}
        for i, split in enumerate(splits, 1):
            alive, scorer, networks = [trial for trial in trials if not trial.error], self.scorer(split), {}
            if alive and self.trainer.inputs.needs_network:
                stages = self.trainer.start([(trial, trial.method) for trial in alive], split, f"validation-{i}")
                train(self.trainer, stages, callbacks)
                networks = {stage.trial: self.trainer.trained(stage) for stage in stages}
            for trial in (trial for trial in alive if not trial.error):
                photos = self.photos(split, split.test, networks.get(trial))
                folds[trial].append(Episode(scorer, photos, self.task.targets(split, split.test)))
        scorer, table = self.scorer(self.task.split), self.task.table
        for trial in (trial for trial in trials if not trial.error):
            trial.blend, kept = learn(folds[trial], scorer, bool(table.attributes and not table.space))
            trial.validation = _measure(trial, trial.blend, kept, splits[0])
            trial.findings = self._findings(trial.blend, kept, trial.validation["temperature"])

    def _findings(self, blend: Blend, folds: list[Episode], temperature: float) -> Record:
        """What results.json says besides scores: the forecast, and what the user might fix."""
        task, table, found = self.task, self.task.table.take(self.task.split.classes.tolist()), Record()
        pairs: list[tuple[int, int, float]] = []
        if len(new := np.flatnonzero(blend.classes.counts == 0)):
            *expected, pairs = forecast(folds, blend.weights, blend.scorer, new)
            found["expected"] = dict(zip(("acc", "low", "high"), expected, strict=True))
        train = task.split.train
        doubted = suspects(
            blend, Photos(self.pooled).take(train), labels := task.targets(task.split, train), temperature
        )
        ignored = np.flatnonzero((blend.scorer.trust < 0.5) & blend.reads_texts)
        return found | {
            "sources": _importance(blend, folds),
            "advice": {
                "confusable": [
                    {"classes": [table.names[a], table.names[b]], "rate": 100 * rate}
                    | tables.telling_columns(blend, table, a, b)
                    for a, b, rate in pairs
                ],
                "invisible": [name for name, x in tables.column_reliability(blend, table).items() if x < VISIBLE],
                "unknown_names": [table.names[c] for c in ignored],
                "mislabelled": [
                    {"index": int(train[i]), "photo": _shown(task, train[i]), "label": table.names[labels[i]]}
                    | {"looks_like": table.names[guess]}
                    for i, guess, _ in doubted[:100]
                ],
            },
        }


def _shown(task: Task, photo: int) -> str:
    """A photo's name from its class's folder on."""
    return os.sep.join(str(task.photos[photo]).split(os.sep)[-2:]) if task.features is None else bare(str(photo))


def _measure(trial: Trial, blend: Blend, folds: list[Episode], first: Split) -> Record:
    """The calibration, the temperature and the metrics, as means over the folds. The report gets the first's scores."""
    scores = [fold.scores(blend.weights) for fold in folds]
    scored = [Scored.of(x, fold.labels, fold.trained) for x, fold in zip(scores, folds, strict=True)]
    calibration = float(np.mean([fit_calibration(each) for each in scored]))
    temperatures = [fit_temperature(x, each, calibration) for x, each in zip(scores, scored, strict=True)]
    metrics = [each.metrics(calibration) for each in scored]
    if hosts.is_writer():
        trial.run.guard()
        save_scores(trial.run.path / "validation.safetensors", scored[0], first, calibration)
    return {
        **{key: float(np.mean([each[key] for each in metrics])) for key in Results.METRICS},
        "intervals": intervals(scored, calibration),
        "calibration": calibration,
        "temperature": float(np.mean(temperatures)),
        "folds": len(folds),
        "held_out_classes": int((~folds[0].trained).sum()),
    }


def _importance(blend: Blend, folds: list[Episode]) -> dict[str, Any]:
    """Each kind of source's share, in percent, of a held-out class's lead over the other held-out classes."""
    leads: dict[str, float] = {}
    for fold in folds:
        rows = np.flatnonzero(~fold.trained[fold.labels])
        for source, part in fold.scorer.weighted(fold.sources, blend.weights).items():
            lead = (part[rows, fold.labels[rows]] - part[rows][:, ~fold.trained].mean(1)).mean()
            leads[kind_of(source)] = leads.get(kind_of(source), 0) + float(lead)
    leads = {kind: max(lead, 0) for kind, lead in leads.items() if kind not in ("photos", "prior")}
    return {kind: 100 * lead / (sum(leads.values()) or 1) for kind, lead in leads.items()}
