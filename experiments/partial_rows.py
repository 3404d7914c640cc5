"""Accuracy among the unseen classes of a finished run, when only a random share of each one's cells is known.

    python -m experiments.partial_rows runs/cub

Unknown cells are estimated from the seen classes' rows alone. Each figure is the mean of 20 draws.
"""

import dataclasses
import sys

import numpy as np

import transzero_jax as tz
from transzero_jax.inference.scoring import task_loader
from transzero_jax.pipeline.loaders import map_batches
from transzero_jax.pipeline.tasks import task_of
from transzero_jax.runs.folder import RunFolder

SHARES, DRAWS = (1, 0.5, 0.25, 0.1), 20


def main(run: str) -> None:
    model, task, rng = tz.load(run), task_of(RunFolder(run).settings()), np.random.default_rng(0)
    seen, unseen = (model.table.take(np.flatnonzero(mask).tolist()) for mask in (model.seen, ~model.seen))

    def matrices(share: float) -> list[np.ndarray]:
        """With the unknown cells estimated, and with zeros for them."""
        known = rng.random(unseen.values.shape).argsort(1) < share * len(unseen.attributes)
        partial = dataclasses.replace(unseen, values=np.where(known, unseen.values, np.nan))
        return [tz.read_table(partial, like=seen).matrix, np.where(known, unseen.matrix, 0)]

    tables = np.array([[matrices(share) for _ in range(DRAWS)] for share in SHARES])
    rows, photos = tables.reshape(-1, tables.shape[-1]), task.split.test_unseen
    load = task_loader(model, task, photos, cache=True)
    batches = map_batches(lambda x: model.apply(x[0], rows).scores, load, np.arange(len(photos)), "scoring")
    guesses = np.concatenate([scores.reshape(-1, *tables.shape[:-1]).argmax(-1) for _, scores in batches])
    labels = np.searchsorted(np.flatnonzero(~model.seen), task.labels[photos])
    accuracy = 100 * np.mean([(guesses[labels == label] == label).mean(0) for label in np.unique(labels)], 0)
    for share, (estimated, zeros) in zip(SHARES, accuracy.mean(1), strict=True):
        print(f"{share:4.0%} known: acc {estimated:.1f}, or {zeros:.1f} with zeros for the rest")


if __name__ == "__main__":
    tz.tune_process()
    main(sys.argv[1])
