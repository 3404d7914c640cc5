"""Figures. They are drawn without pyplot, so they need no display and leave no state behind."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from transzero_jax.evaluation.metrics import Scored
from transzero_jax.inference.figures import BLUE, ORANGE, literal


def _axes(x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure((4.6, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def history_figure(records: Sequence[dict[str, Any]], keys: Sequence[str], label: str, log: bool = False) -> Figure:
    figure, axes = _axes("epoch", label)
    for key in keys:
        axes.plot([r["epoch"] for r in records], [r[key] for r in records], ".-", label=key.removeprefix("loss/"))
    axes.set_yscale("log" if log else "linear")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(fontsize=8, ncols=2, frameon=False)
    return figure


def curve_figure(scored: Scored, calibration: float) -> Figure:
    figure, axes = _axes("U: accuracy on unseen classes (%)", "S: accuracy on seen classes (%)")
    axes.fill_between(scored.curve.unseen, scored.curve.seen, color=BLUE, alpha=0.1)
    axes.plot(scored.curve.unseen, scored.curve.seen, color=BLUE)
    metrics = scored.metrics(calibration)
    axes.plot(metrics["U"], metrics["S"], "o", color=ORANGE, label="the calibration in use", clip_on=False)
    axes.set(xlim=(0, 101), ylim=(0, 101))
    axes.legend(frameon=False, loc="lower left")
    return figure


def class_colour(index: int) -> tuple[float, float, float, float]:
    return colormaps["tab10"](index)


def tsne_figure(features: Float[np.ndarray, "N D"], groups: np.ndarray) -> Figure:
    """The paper's Fig. 6 for one stage."""
    from sklearn.manifold import TSNE

    points = TSNE(perplexity=min(20, len(features) / 4), init="random", max_iter=400, random_state=0).fit_transform(
        features
    )
    figure = Figure((3.4, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.scatter(points[:, 0], points[:, 1], c=[class_colour(group) for group in groups], s=16)
    axes.set(xticks=[], yticks=[])
    return figure


def sweep_figure(rows: Sequence[dict[str, Any]], columns: Sequence[str]) -> Figure:
    """Each column's mean and spread for each trial, with any published figure as a hollow mark."""
    figure = Figure((2.5 + 2.2 * len(columns), 1.2 + 0.3 * len(rows)), layout="constrained")
    panels, places = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0], range(len(rows))
    for axes, column in zip(panels, columns, strict=True):
        mean, spread, quoted = (np.array([row[column + x] for row in rows], float) for x in ("", " std", " published"))
        axes.errorbar(mean, places, xerr=spread, fmt="o", color=BLUE, label="measured")
        if np.isfinite(quoted).any():
            axes.plot(quoted, places, "o", color=ORANGE, fillstyle="none", label="quoted from the paper")
        axes.set_title(literal(column, 24), fontsize=10)
        axes.grid(alpha=0.3)
    panels[0].set_yticks(places, [literal(row["trial"], 44) for row in rows], fontsize=8)
    panels[0].invert_yaxis()
    figure.legend(*panels[-1].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure
