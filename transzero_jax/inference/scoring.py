"""Scoring a stored model on a data set."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from transzero_jax.data.images import Photo
from transzero_jax.data.sources.folder import label_photos
from transzero_jax.data.tables import TableFile
from transzero_jax.data.task import Indices, Task
from transzero_jax.errors import InputError
from transzero_jax.evaluation.metrics import Scored, intervals
from transzero_jax.evaluation.parts import localise
from transzero_jax.evaluation.results import Results
from transzero_jax.files import bare
from transzero_jax.inference.classifier import Classifier
from transzero_jax.methods.stored import method_title, uses_names
from transzero_jax.nn import Features
from transzero_jax.pipeline import loaders


def score_folder(classifier: Classifier, photos: str, classes: Any = None) -> Results:
    """On labelled photos, among the model's classes or those of the table `classes`."""
    classifier = classifier.with_classes(classes)
    found, labels = label_photos(
        photos, classifier.table.names, classes if isinstance(classes, str | TableFile) else "The class table"
    )
    return _score(classifier, bare(photos), _loader(classifier, found, cache=False), labels)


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
    classifier, load = classifier.with_classes(task.table), task_loader(classifier, task, test, cache)
    results = _score(classifier, name, load, task.labels[test]) | about
    if classifier.backbone and classifier.has_network:
        rows, table = np.zeros(len(task.labels), int), classifier.table
        rows[test] = np.arange(len(test))
        outputs, crops = lambda x: classifier.apply(x[0], table.matrix), classifier.loaded_backbone.crops
        named = dataclasses.replace(task, table=table)
        results |= localise(named, outputs, load.of(rows), classifier.image_size, crops)
    return Results(results)


def task_loader(classifier: Classifier, task: Task, photos: Indices, cache: bool) -> loaders.Loader:
    """Each backbone's features of some of a task's photos, by their position in `photos`."""
    if task.features is not None:
        return loaders.array_loader([Features(*task.features)]).of(photos)
    return _loader(classifier, [task.photos[i] for i in photos], cache)


def _loader(classifier: Classifier, photos: Sequence[Photo], cache: bool) -> loaders.Loader:
    parts = [loaders.feature_loader(photos, backbone, size, cache) for backbone, size in classifier.backbones]
    return loaders.Loader(
        lambda rows: [part.read(rows) for part in parts],
        lambda batches: [part.finish(batch) for part, batch in zip(parts, batches, strict=True)],
    )


def _score(classifier: Classifier, data: str, load: loaders.Loader, labels: Indices) -> Results:
    batches = loaders.map_batches(lambda x: classifier.look(*x), load, np.arange(len(labels)), "scoring")
    scored = Scored.join([Scored.of(classifier.scores(x), labels[rows], classifier.seen) for rows, x in batches])
    backbones = [bare(backbone.name) for backbone, _ in classifier.backbones] if classifier.backbone else ["none"]
    about = {
        "intervals": intervals([scored], classifier.calibration),
        "method": method_title(classifier.method, classifier.blend),
        "data": data,
        "backbone": " and ".join(backbones),
        "names": uses_names(classifier.table, classifier.blend),
        "image_size": classifier.image_size,
        "protocol": "as stored",
        "scored_on": "test",
    }
    return Results(scored.metrics(classifier.calibration) | about | scored.hit_rates())
