"""Why a photo got its label."""

import dataclasses
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from transzero_jax import files
from transzero_jax.data.images import AnyImage
from transzero_jax.errors import InputError
from transzero_jax.inference.predictions import Guess, printable
from transzero_jax.parallel import devices
from transzero_jax.parallel.threads import pad

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARK = "transzero_jax explanation"


class Found(NamedTuple):
    """An attribute, its score, and where the model looked for it, if it has an AVT decoder."""

    attribute: str
    score: float
    attention: Float[np.ndarray, "H W"] | None


class Reason(NamedTuple):
    """An attribute, how much it adds to the winner's lead, and its values in the two classes."""

    attribute: str
    lead: float
    winner: float
    runner_up: float


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """A model without attention of its own, such as ViT-ZSL, has one map, `rollout`: that of its ViT's class token."""

    pixels: UInt8[np.ndarray, "S S 3"]
    top: tuple[Guess, ...]
    attributes: list[Found]
    reasons: list[Reason]
    rollout: Float[np.ndarray, "H W"] | None

    @property
    def label(self) -> str:
        return self.top[0].label

    def headline(self) -> str:
        return ", ahead of ".join(f"{label} ({probability:.0%})" for label, probability in self.top)

    def __repr__(self) -> str:
        lines = [self.headline(), "Top attributes:", *(f"  {a.score:+.2f}  {a.attribute}" for a in self.attributes)]
        if self.reasons:
            lines.append("Decided by (lead, attribute, winner's value against runner-up's):")
            lines += [f"  {r.lead:+.2f}  {r.attribute}: {r.winner:.3g} against {r.runner_up:.3g}" for r in self.reasons]
        return "\n".join(map(printable, lines))

    def figure(self) -> "Figure":
        from transzero_jax.inference.figures import explanation_figure

        return explanation_figure(self)

    def save(self, path: files.PathLike) -> None:
        """Writes the figure as PNG, SVG, PDF or JPEG, by the suffix. It replaces only an earlier explanation."""
        target, kind = files.locate(path), Path(path).suffix.lower().removeprefix(".")
        if kind not in ("png", "svg", "pdf", "jpg", "jpeg"):
            raise InputError(f"{path} is not a name for a picture. End it in .png, .svg, .pdf or .jpg.")
        files.keep_foreign(target, _MARK.encode(), "Give another --output.")
        mark: Any = {"pil_kwargs": {"comment": _MARK}} if kind.startswith("j") else {"metadata": {"Creator": _MARK}}
        self.figure().savefig(file := io.BytesIO(), format=kind, **mark)
        files.write_bytes(target, file.getvalue())

    def _repr_png_(self) -> bytes:
        self.figure().savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


def explain(classifier: Any, image: AnyImage, classes: Any, top_k: int) -> Explanation:
    if top_k < 1:
        raise InputError(f"top_k cannot be {top_k}. Give 1 or more.")
    table, seen = classifier.classes(classes)
    pixels = classifier.pixels(image)
    features = classifier.loaded_backbone.extract(devices.shard(pad(pixels[None], devices.padded_size(1))))
    outputs = classifier.apply(features, table.matrix)
    scores = classifier.calibrated(outputs.scores, seen)[0]
    values, top = np.asarray(outputs.attributes)[0], classifier.ranked(scores, table, 2)
    maps = [None] * len(values) if outputs.attention is None else list(np.asarray(outputs.attention)[0])
    found = [Found(table.attributes[i], float(values[i]), maps[i]) for i in np.argsort(-values)[:top_k]]
    rollout = classifier.loaded_backbone.attention(pixels) if outputs.attention is None else None
    if len(top) == 1:
        return Explanation(pixels, top, found, [], rollout)

    # An attribute's part in the lead is half of what is lost when the two classes swap its values.
    # Where scores are linear in the class attributes, that is exactly its term in the difference.
    rivals = [table.names.index(guess.label) for guess in top]
    pair, swap = table.matrix[rivals], np.eye(len(values) + 1, len(values), dtype=bool)  # the last row swaps nothing
    imagined = np.concatenate([np.where(swap, pair[1], pair[0]), np.where(swap, pair[0], pair[1])])
    winner, runner_up = np.asarray(classifier.apply(features, imagined).scores)[0].reshape(2, -1)
    leads = ((winner - runner_up)[-1] - (winner - runner_up)[:-1]) / 2
    deciding = [i for i in np.argsort(-leads) if leads[i] > 0 and pair[0, i] != pair[1, i]][:top_k]
    reasons = [Reason(table.attributes[i], float(leads[i]), *table.values[rivals, i].tolist()) for i in deciding]
    return Explanation(pixels, top, found, reasons, rollout)
