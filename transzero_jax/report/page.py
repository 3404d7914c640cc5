"""Gathers what a run's report shows, and fills in the page."""

import base64
import collections
import io
import itertools
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from PIL import Image

from transzero_jax import files
from transzero_jax.config.settings import used
from transzero_jax.data.images import load_pixels
from transzero_jax.data.task import Indices, Task, by_class
from transzero_jax.errors import InputError
from transzero_jax.evaluation.results import Results
from transzero_jax.evaluation.stored import load_scores
from transzero_jax.inference.classifier import Classifier
from transzero_jax.inference.explanation import attributes_of
from transzero_jax.inference.figures import overlay
from transzero_jax.inference.scoring import task_loader
from transzero_jax.inference.storage import load
from transzero_jax.methods import method_of
from transzero_jax.pipeline import loaders
from transzero_jax.pipeline.inputs import Inputs
from transzero_jax.pipeline.tasks import describe, task_of
from transzero_jax.report import figures
from transzero_jax.runs.folder import Record, RunFolder

THUMBNAIL = 160


def write_page(run: RunFolder, inputs: Inputs | None) -> None:
    flat, classifier, results = run.settings(), load(str(run)), Results(run.results())
    inputs = inputs or Inputs(method_of(flat), task_of(flat), run.started_with().get("backbone"))
    if run.changed(inputs.fingerprints()):
        raise InputError(
            f"{inputs.task.name} has changed since {run} was trained on it. Restore it, or train in a new --workdir."
        )
    results |= {"data": describe(inputs.config.data), "backbone": files.bare(results["backbone"])}
    task, tested = inputs.task, results["scored_on"] == "test"
    kept = run.path / ("scores.safetensors" if tested else "validation.safetensors")
    scored, photos, classes, calibration = load_scores(kept)
    truth, guessed = classes[scored.labels], classes[scored.predictions(calibration)]
    unseen = photos[~scored.seen[scored.labels]]

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("report.html").render(
        name=flat["name"],
        results=results,
        tested=tested,
        histories=_histories(run.records()),
        curve=results["H"] is not None and _embed(figures.curve_figure(scored, calibration)),
        classes=_by_class(task, truth, guessed, classes[scored.seen]),
        confusions=_confusions(task, photos, truth, guessed),
        **_inner_views(classifier, task, unseen, flat["data.cache"]),
        advice=(advice := results.get("advice", {})),
        suspects=[row | {"pictures": _thumbnails(task, [row["index"]])} for row in advice.get("mislabelled", ())[:12]],
        shows_photos=task.features is None,
        settings={key: files.bare(value) if isinstance(value, str) else value for key, value in used(flat).items()},
    )
    files.write_bytes(run.path / "report.html", page.encode("utf-8", "replace"))


def _embed(picture: Figure | np.ndarray) -> str:
    file, kind = io.BytesIO(), "svg+xml" if isinstance(picture, Figure) else "jpeg"
    if isinstance(picture, Figure):
        picture.savefig(file, format="svg")
    else:
        Image.fromarray(picture).save(file, "JPEG", quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _histories(records: list[Record]) -> dict[str, str]:
    """Curves of the first validation fold and of the final training, by caption."""
    fold, final = ([r for r in records if r["stage"] == stage and "epoch" in r] for stage in ("validation-1", "final"))
    curves = {}
    if final:
        losses = [key for key in final[0] if key.startswith("loss/") and min(r[key] for r in final) > 0]
        curves["Loss terms of the final training, unweighted"] = figures.history_figure(final, losses, "loss", log=True)
    for caption, history in (("Scores on the first validation fold", fold), ("Test scores after each epoch", final)):
        if history and history[0].get("H") is not None:
            curves[caption] = figures.history_figure(history, Results.METRICS, "%")
    return {caption: _embed(figure) for caption, figure in curves.items()}


def _by_class(task: Task, truth: Indices, guessed: Indices, seen: Indices) -> list[Record]:
    rows = [
        {"name": task.table.names[c], "seen": c in seen, "photos": len(at), "accuracy": 100 * np.mean(guessed[at] == c)}
        for c, at in by_class(np.arange(len(truth)), truth).items()
    ]
    return sorted(rows, key=lambda row: (row["seen"], row["accuracy"]))


def _confusions(task: Task, photos: Indices, truth: Indices, guessed: Indices) -> list[Record]:
    wrong = truth != guessed
    return [
        {
            "truth": task.table.names[a],
            "guess": task.table.names[b],
            "count": count,
            "of": int((truth == a).sum()),
            "photos": _thumbnails(task, photos[(truth == a) & (guessed == b)][:3]),
            "example": _thumbnails(task, np.flatnonzero(task.labels == b)[:1]),
        }
        for (a, b), count in collections.Counter(zip(truth[wrong], guessed[wrong], strict=True)).most_common(6)
    ]


def _thumbnails(task: Task, photos: Any) -> list[str]:
    return [] if task.features else [_embed(load_pixels(task.photos[i], THUMBNAIL)) for i in photos]


def _inner_views(classifier: Classifier, task: Task, photos: Indices, cache: bool) -> dict[str, Any]:
    """Attention maps and t-SNE, on a few photos of at most ten classes."""
    groups = dict(itertools.islice(by_class(photos, task.labels).items(), 10))
    samples = [group[:15] for group in groups.values()]
    chosen, colours = np.concatenate(samples), np.repeat(range(len(samples)), list(map(len, samples)))
    firsts = np.flatnonzero(np.diff(colours, prepend=-1))[:4]
    load_features = task_loader(classifier, task, chosen, cache)

    def look(features: Any) -> Any:
        outputs = classifier.apply(features[0], classifier.table.matrix) if classifier.has_network else None
        return classifier.stages(*features), classifier.look(*features), outputs and outputs.attention

    stages, looks, attention = loaders.gather(look, load_features, np.arange(len(chosen)), "report")
    maps = []
    for row in () if attention is None or task.features else firsts:
        index, found = chosen[row], attributes_of(classifier, looks.take([row]), attention[row])
        pixels = load_pixels(task.photos[index], THUMBNAIL, classifier.loaded_backbone.crops)
        if top := [(x.attribute, x.attention) for x in found if x.attention is not None][:5]:
            strip = [(name, _embed(overlay(pixels, weights))) for name, weights in top]
            maps.append([(task.table.names[task.labels[index]], _embed(pixels)), *strip])
    depth = ("backbone", "encoder", "decoder", "scores")
    order = sorted(stages, key=lambda stage: [stage.endswith(end) for end in depth], reverse=True)
    return {
        "maps": maps,
        "tsne": {stage: _embed(figures.tsne_figure(stages[stage], colours)) for stage in order if len(chosen) >= 4},
        "legend": {task.table.names[c]: to_hex(figures.class_colour(i)) for i, c in enumerate(groups)},
    }
