"""Scoring a stored model on a data set."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Bool

from transzero_jax.data.sources.folder import label_photos
from transzero_jax.data.tables import ClassTable, TableFile
from transzero_jax.data.task import Indices, Task
from transzero_jax.errors import InputError
from transzero_jax.evaluation.metrics import Scored
from transzero_jax.evaluation.parts import localise
from transzero_jax.evaluation.results import Results
from transzero_jax.files import bare
from transzero_jax.inference.classifier import Classifier
from transzero_jax.nn import Features
from transzero_jax.parallel import devices
from transzero_jax.pipeline import loaders


def score_folder(classifier: Classifier, photos: str, classes: Any = None) -> Results:
    """On labelled photos, among the model's classes or those of the table `classes`."""
    table, seen = classifier.classes(classes)
    found, labels = label_photos(
        photos, table.names, classes if isinstance(classes, str | TableFile) else "The class table"
    )
    load = loaders.live_loader(found, classifier.loaded_backbone, classifier.image_size)
    return _score(classifier, bare(photos), load, labels, table, seen)


def score_task(classifier: Classifier, task: Task, name: str, cache: bool = True) -> Results:
    """On a task's test photos. `name` is what the results call the data."""
    if not len(test := task.split.test):
        raise InputError(f"{task.name} was all used for training. Give other photos with --photos.")
    about = {}
    if classifier.table.names[0] == "class 1":  # the authors' weights hold no names
        same_shape = classifier.table.values.shape == task.table.values.shape
        if not (same_shape and np.array_equal(classifier.seen, task.seen(task.split))):
            raise InputError(f"These weights are of other classes than {task.name}'s. Give their data set's config.")
        classifier = dataclasses.replace(classifier, table=task.table)
        about = {"alpha": classifier.method.flat["model.alpha"]} if "model.alpha" in classifier.method.flat else {}
    (table, seen), load = classifier.classes(task.table), task_loader(classifier, task, test, cache)
    results = _score(classifier, name, load, task.labels[test], table, seen) | about
    if classifier.backbone:
        rows = np.zeros(len(task.labels), int)
        rows[test] = np.arange(len(test))
        outputs, crops = lambda x: classifier.apply(x, table.matrix), classifier.loaded_backbone.crops
        named = dataclasses.replace(task, table=table)
        results |= localise(named, outputs, load.of(rows), classifier.image_size, crops)
    return Results(results)


def task_loader(classifier: Classifier, task: Task, photos: Indices, cache: bool) -> loaders.Loader:
    """The features of some of a task's photos, by their position in `photos`."""
    if task.features is not None:
        return loaders.array_loader(Features(*task.features)).of(photos)
    chosen = [task.photos[i] for i in photos]
    return loaders.feature_loader(chosen, classifier.loaded_backbone, classifier.image_size, cache)


def _score(
    classifier: Classifier,
    data: str,
    load: loaders.Loader,
    labels: Indices,
    table: ClassTable,
    seen: Bool[np.ndarray, " C"],
) -> Results:
    matrix = devices.replicate(table.matrix)
    batches = loaders.map_batches(lambda x: classifier.apply(x, matrix).scores, load, np.arange(len(labels)), "scoring")
    scored = Scored.join([Scored.of(scores, labels[rows], seen) for rows, scores in batches])
    about = {
        "method": classifier.method.name,
        "data": data,
        "backbone": bare(classifier.loaded_backbone.name) if classifier.backbone else "none",
        "image_size": classifier.image_size,
        "protocol": "as stored",
        "scored_on": "test",
    }
    return Results(scored.metrics(classifier.calibration) | about | scored.hit_rates())
