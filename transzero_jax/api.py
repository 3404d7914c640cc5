"""The calls that the commands make. Each only wires the folders below."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import optax
from ml_collections import ConfigDict

from transzero_jax import files
from transzero_jax.config.checks import check
from transzero_jax.config.defaults import as_config, complete
from transzero_jax.config.fitting import fit_config, fit_variants
from transzero_jax.config.loading import override
from transzero_jax.data.photos import read_collection
from transzero_jax.data.task import Task
from transzero_jax.errors import InputError
from transzero_jax.evaluation.results import Results
from transzero_jax.inference import authors, scoring
from transzero_jax.inference.classifier import Classifier
from transzero_jax.inference.storage import load
from transzero_jax.nn import cpu
from transzero_jax.pipeline.tasks import describe, task_of
from transzero_jax.report import write_missing_report
from transzero_jax.runs.folder import RunFolder
from transzero_jax.training.callbacks import Callback
from transzero_jax.training.protocol import run_trials
from transzero_jax.training.stage import Trial


def train_and_evaluate(
    config: ConfigDict,
    workdir: files.PathLike | None = None,
    task: Task | None = None,
    optimizer: optax.GradientTransformation | None = None,
    callbacks: Sequence[Callback] = (),
    report: bool = True,
) -> Results:
    """Trains and scores a config, or goes on from where it stopped. A folder that holds another run is refused.

    Args:
        workdir: a folder, or a gs:// or s3:// path. By default it is runs/NAME.
        task: in place of the one that `config.data` names. See `task_from_arrays`.
        optimizer: in place of the one that `config.train` describes. It is given {"model": parameters},
            and "backbone" too if that is fine-tuned.
        callbacks: called between steps, after evaluation, logging and checkpoints.
        report: whether to write report.html.

    Example:
        results = train_and_evaluate(load_config("cub:best"), "runs/cub", optimizer=optax.lion(1e-4))
    """
    flat = complete(config)
    if task:
        flat |= {"data.source": "arrays"} | ({} if task.features is None else {"backbone.name": "none"})
    trial = Trial(check(flat), RunFolder(workdir or f"runs/{flat['name']}"))
    inputs = None if trial.error else run_trials([trial], task, optimizer, callbacks)
    if trial.error:
        raise trial.error
    if report:
        write_missing_report(trial.run, inputs)
    return Results(trial.run.results())


def fit(
    photos: files.PathLike,
    attributes: files.PathLike | None = None,
    workdir: files.PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    classes: files.PathLike | None = None,
    unlabelled: files.PathLike | None = None,
    names: bool = True,
    callbacks: Sequence[Callback] = (),
    report: bool = True,
) -> Results:
    """Trains on `photos`, a folder, a zip or "tfds:NAME", and the table `attributes`.

    Without a table, classes are described by their names, and the file `classes` may name more of them.
    `unlabelled` is a folder of photos of the classes that have none, for transductive training.
    Without `names`, no class name or free text is used. `overrides` sets config keys, as in {"backbone.name": ...}.
    Returns a validation estimate, or the scores of any test photos, and a forecast for the classes without photos.
    """
    if attributes and classes:
        raise InputError(f"{attributes} lists the classes already. Leave out --classes, and add rows to the table.")
    if not (names or attributes):
        raise InputError("Without their names, the classes need a table of attributes. Give one with --attributes.")
    name = Path(os.path.abspath(str(photos).removeprefix("tfds:"))).name
    run = RunFolder(workdir or f"runs/{(overrides or {}).get('name', name)}")
    if run.is_begun() and run.settings()["data.source"] == "folder":  # a later release's recipe may differ
        config = as_config(run.settings())
        if config.blend.kind != "none":
            config.blend.kind = "names" if names else "no_names"
    else:
        variants = fit_variants(bool(attributes), bool(unlabelled), names, overrides or {})
        config = fit_config(variants, *read_collection(str(photos)).training_size, cpu.active())
    config.name = name
    config.data.update(
        source="folder", root=str(photos), table=str(attributes or classes or ""), unlabelled=str(unlabelled or "")
    )
    return train_and_evaluate(override(config, overrides or {}), str(run), callbacks=callbacks, report=report)


def evaluate(
    model: Classifier | files.PathLike,
    config: ConfigDict | None = None,
    photos: files.PathLike | None = None,
    classes: Any = None,
    *,
    task: Task | None = None,
    alpha: float | None = None,
) -> Results:
    """Scores a model on a folder of labelled `photos`, or else on the test photos of `task` or `config`.

    `model` may be a run's folder, whose own config is the default, an exported model, or a file of the
    authors' weights. That takes its settings and backbone from `config`, and any other `alpha` from here.
    """
    path = None if isinstance(model, Classifier) else files.locate(model)
    if photos is not None:
        return scoring.score_folder(model if isinstance(model, Classifier) else load(model), str(photos), classes)
    if classes is not None:
        raise InputError("A class table needs photos of its classes. Give them with --photos.")
    if task:
        return scoring.score_task(model if isinstance(model, Classifier) else load(model), task, task.name)
    if config is None:
        if path is None or not (path / "run.json").exists():
            raise InputError(f"{model} is not a run's folder, so it names no data. Give --config or --photos.")
        config = as_config(RunFolder(path).settings())
    task = task_of(complete(config))
    if path and path.is_file():
        given = {key: config.model.get(key) for key in ("self_attention", "normalize_vectors")}
        given |= {"heads": config.model.get("heads", 1), "backbone": config.backbone.name}
        if alpha is None and not authors.is_czsl(path):
            alpha = config.model.get("alpha")
        model = authors.from_authors(path, alpha, **given, image_size=config.data.image_size)
    classifier = model if isinstance(model, Classifier) else load(model)
    return scoring.score_task(classifier, task, describe(config.data), config.data.cache)
