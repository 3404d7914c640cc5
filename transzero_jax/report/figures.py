"""Figures. They are drawn without pyplot, so they need no display and leave no state behind."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, UInt8
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from transzero_jax.evaluation.metrics import Scored

if TYPE_CHECKING:
    from transzero_jax.explanation import Explanation

BLUE, ORANGE = "#2166ac", "#d6601d"


def overlay(pixels: UInt8[np.ndarray, "S S 3"], attention: Float[np.ndarray, "H W"]) -> UInt8[np.ndarray, "S S 3"]:
    """The photo, dimmed but for where the attention is."""
    heat = np.asarray(Image.fromarray(attention).resize(pixels.shape[1::-1], Image.Resampling.BILINEAR))
    heat = ((heat - heat.min()) / max(np.ptp(heat), 1e-12))[..., None]
    glow = colormaps["inferno"](heat[..., 0])[..., :3] * 255
    return (pixels * (0.45 + 0.2 * heat) + 0.35 * glow).astype(np.uint8)


def _literal(text: str, width: int) -> str:
    """Wrapped, and never read as mathematics."""
    return textwrap.fill(text.replace("::", ":: "), width, max_lines=3).replace("$", r"\$")


def explanation_figure(explanation: "Explanation") -> Figure:
    """The paper's Fig. 5 for one photo, above the attributes that decided."""
    maps = [(f"{name} ({score:.2f})", attention) for name, score, attention in explanation.attributes]
    maps.append(("the class token's attention", explanation.rollout))
    found, reasons = [(title, heat) for title, heat in maps if heat is not None], explanation.reasons
    rows = -(-(len(found) + 1) // 6)
    heights = [2.4] * rows + [0.6 + 0.25 * len(reasons)] * bool(reasons)
    figure = Figure((12, sum(heights) + 0.4), layout="constrained")
    figure.suptitle(_literal(explanation.headline(), 110))
    panels = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    cells = [cell for panel in panels[:rows] for cell in panel.subplots(1, 6)]
    cells[0].imshow(explanation.pixels)
    for cell, (title, attention) in zip(cells[1:], found, strict=False):
        cell.imshow(overlay(explanation.pixels, attention))
        cell.set_title(_literal(title, 26), fontsize=9)
    for cell in cells:
        cell.axis("off")
    if reasons:
        bars = panels[-1].subplots()
        labels = [_literal(f"{r.attribute} ({r.winner:.3g} against {r.runner_up:.3g})", 90) for r in reasons]
        bars.barh(range(len(reasons)), [r.lead for r in reasons], color=BLUE, tick_label=labels)
        bars.invert_yaxis()
        bars.set_xlabel("share of the winner's lead over the runner-up, in units of score")
        bars.spines[["top", "right"]].set_visible(False)
    return figure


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
        axes.set_title(_literal(column, 24), fontsize=10)
        axes.grid(alpha=0.3)
    panels[0].set_yticks(places, [_literal(row["trial"], 44) for row in rows], fontsize=8)
    panels[0].invert_yaxis()
    figure.legend(*panels[-1].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure
