"""Scoring a stored model on a data set."""

import dataclasses
import os
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from transzero_jax import runtime
from transzero_jax.classifier import Classifier
from transzero_jax.data.images import Photo
from transzero_jax.data.sources.folder import label_photos
from transzero_jax.data.tables.table import ClassTable
from transzero_jax.errors import InputError
from transzero_jax.evaluation.metrics import Scored
from transzero_jax.evaluation.parts import localise
from transzero_jax.evaluation.results import Results
from transzero_jax.pipeline import loaders
from transzero_jax.pipeline.tasks import describe, read_task
from transzero_jax.remote import readable
from transzero_jax.storage import from_authors, load
from transzero_jax.training.run_folder import RunFolder


def evaluate(
    model: Classifier | str | os.PathLike[str],
    config: ConfigDict | None = None,
    photos: str | os.PathLike[str] | None = None,
    classes: Any = None,
) -> Results:
    """Scores a model on a folder of labelled `photos`, or else on the test photos of `config`.

    `model` may be a run's folder, whose own config is the default, an exported model, or a file of
    the authors' weights, which takes its settings and backbone from `config`.
    """
    path = None if isinstance(model, Classifier) else readable(model)
    if photos is not None:
        classifier = model if isinstance(model, Classifier) else load(path or model)
        table, seen = classifier.classes(classes)
        found, labels = label_photos(
            str(photos), table.names, classes if isinstance(classes, str) else "The class table"
        )
        return _score(classifier, str(photos), _features(classifier, found, cache=False), labels, table, seen)
    if classes is not None:
        raise InputError("A class table needs photos of its classes. Give them with --photos.")
    if config is None:
        if path is None or not (path / "run.json").is_file():
            raise InputError(f"{model} is not a run's folder, so it names no data. Give --config or --photos.")
        config = RunFolder(path).config()

    task = read_task(config.data)
    if not len(task.split.test):
        raise InputError(f"{task.name} was all used for training. Give other photos with --photos.")
    if path and path.is_file():
        settings = {key: config.model[key] for key in ("alpha", "heads", "self_attention", "normalize_vectors")}
        model = from_authors(path, **settings, backbone=config.backbone.name, image_size=config.data.image_size)
    classifier = model if isinstance(model, Classifier) else load(path or model)
    if classifier.table.names[0] == "class 1":  # the authors' weights hold no names
        same_shape = classifier.table.values.shape == task.table.values.shape
        if not (same_shape and np.array_equal(classifier.seen, task.seen(task.split))):
            raise InputError(f"{path or 'The model'} has other classes than {task.name}. Give its data set's config.")
        classifier = dataclasses.replace(classifier, table=task.table)
    table, seen = classifier.classes(task.table)
    load_features = _features(classifier, [task.photos[i] for i in task.split.test], config.data.cache)
    results = _score(classifier, describe(config.data), load_features, task.labels[task.split.test], table, seen)

    def by_task_index(photos: np.ndarray) -> Any:
        return load_features(np.array([rows[i] for i in photos]))

    rows = {photo: row for row, photo in enumerate(task.split.test)} if task.keypoints else {}
    outputs, crop = lambda x: classifier.apply(x, table.matrix), classifier.loaded_backbone.crops
    named = dataclasses.replace(task, table=table)
    return Results(results | localise(named, outputs, by_task_index, classifier.image_size, crop))


def _features(classifier: Classifier, photos: list[Photo], cache: bool) -> loaders.Loader:
    return loaders.feature_loader(photos, classifier.loaded_backbone, classifier.image_size, cache)


def _score(
    classifier: Classifier, data: str, load: loaders.Loader, labels: np.ndarray, table: ClassTable, seen: np.ndarray
) -> Results:
    matrix = runtime.replicate(table.matrix)
    batches = loaders.map_batches(lambda x: classifier.apply(x, matrix).scores, load, np.arange(len(labels)), "scoring")
    scored = Scored.join([Scored.of(scores, labels[rows], seen) for rows, scores in batches])
    about = {"data": data, "backbone": classifier.loaded_backbone.name, "image_size": classifier.image_size}
    about |= {"protocol": "as stored", "scored_on": "test", "hits": scored.hits()}
    return Results(scored.metrics(classifier.calibration) | about)
