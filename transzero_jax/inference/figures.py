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
    """The paper's Fig. 5 for one photo, above the attributes that decided."""
    maps = [(f"{name} ({score:.2f})", attention) for name, score, attention in explanation.attributes]
    maps.append(("the class token's attention", explanation.rollout))
    found, reasons = [(title, heat) for title, heat in maps if heat is not None], explanation.reasons
    rows = -(-(len(found) + 1) // 6)
    heights = [2.4] * rows + [0.6 + 0.25 * len(reasons)] * bool(reasons)
    figure = Figure((12, sum(heights) + 0.4), layout="constrained")
    figure.suptitle(literal(explanation.headline(), 110))
    panels = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    cells = [cell for panel in panels[:rows] for cell in panel.subplots(1, 6)]
    cells[0].imshow(explanation.pixels)
    for cell, (title, attention) in zip(cells[1:], found, strict=False):
        cell.imshow(overlay(explanation.pixels, attention))
        cell.set_title(literal(title, 26), fontsize=9)
    for cell in cells:
        cell.axis("off")
    if reasons:
        bars = panels[-1].subplots()
        labels = [literal(f"{r.attribute} ({r.winner:.3g} against {r.runner_up:.3g})", 90) for r in reasons]
        bars.barh(range(len(reasons)), [r.lead for r in reasons], color=BLUE, tick_label=labels)
        bars.invert_yaxis()
        bars.set_xlabel("share of the winner's lead over the runner-up, in units of score")
        bars.spines[["top", "right"]].set_visible(False)
    return figure
