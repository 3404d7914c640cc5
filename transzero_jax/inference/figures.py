"""An explanation's figure. It is drawn without pyplot, so it needs no display and leaves no state behind."""

import textwrap
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

BLUE, ORANGE = "#2166ac", "#d6601d"


def overlay(pixels: UInt8[np.ndarray, "S S 3"], attention: Float[np.ndarray, "H W"]) -> UInt8[np.ndarray, "S S 3"]:
    """The photo, dimmed but for where the attention is."""
    heat = np.asarray(Image.fromarray(attention).resize(pixels.shape[1::-1], Image.Resampling.BILINEAR))
    heat = ((heat - heat.min()) / max(np.ptp(heat), 1e-12))[..., None]
    glow = colormaps["inferno"](heat[..., 0])[..., :3] * 255
    return (pixels * (0.45 + 0.2 * heat) + 0.35 * glow).astype(np.uint8)


def literal(text: str, width: int) -> str:
    """Wrapped, and never read as mathematics."""
    return textwrap.fill(text.replace("::", ":: "), width, max_lines=3).replace("$", r"\$")


def explanation_figure(explanation: Any) -> Figure:
    """The paper's Fig. 5 for one photo, above what decided. Attributes without a map are listed beside the photo."""
    titled = list(zip(explanation.titles(), (found.attention for found in explanation.attributes), strict=True))
    maps = [
        (title, heat)
        for title, heat in [*titled, ("the class token's attention", explanation.rollout)]
        if heat is not None
    ]
    listed = [title for title, heat in titled if heat is None]
    reasons = [(str(reason), reason.lead) for reason in explanation.reasons]
    charts = {"each source's share of the winner's lead, in log odds": list(explanation.shares.items())}
    charts["each attribute's share of the winner's lead over the runner-up"] = reasons
    charts = {label: bars for label, bars in charts.items() if bars}
    rows = -(-(len(maps) + 1 + 2 * bool(listed)) // 6)
    heights = [2.4] * rows + [0.6 + 0.25 * len(bars) for bars in charts.values()]
    figure = Figure((12, sum(heights) + 0.4), layout="constrained")
    figure.suptitle(literal(explanation.headline(), 110))
    panels = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    cells = [cell for panel in panels[:rows] for cell in panel.subplots(1, 6)]
    cells[0].imshow(explanation.pixels)
    cells[1].text(
        0, 1, "\n".join(literal(title[:48], 50) for title in listed[:12]), va="top", fontsize=9, in_layout=False
    )
    for cell, (title, attention) in zip(cells[3 if listed else 1 :], maps, strict=False):
        cell.imshow(overlay(explanation.pixels, attention))
        cell.set_title(literal(title, 26), fontsize=9)
    for cell in cells:
        cell.axis("off")
    for panel, (label, bars) in zip(panels[rows:], charts.items(), strict=True):
        axes, (names, leads) = panel.subplots(), zip(*bars, strict=True)
        colours = [BLUE if lead > 0 else ORANGE for lead in leads]
        axes.barh(range(len(bars)), leads, color=colours, tick_label=[literal(name, 90) for name in names])
        axes.invert_yaxis()
        axes.set_xlabel(label)
        axes.spines[["top", "right"]].set_visible(False)
    return figure
