"""Why a photo got its label."""

import dataclasses
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, UInt8

from transzero_jax import files
from transzero_jax.blend import Photos
from transzero_jax.data.images import AnyImage, load_pixels
from transzero_jax.errors import InputError, printable
from transzero_jax.inference.predictions import NONE_OF_THESE, Guess
from transzero_jax.parallel import devices
from transzero_jax.parallel.threads import pad

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARK = "transzero_jax explanation"
LIKELY = 0.75  # the least probability at which an attribute is stated
ATTENDED = 0.2  # how well the network's score for an attribute must have validated, for its map to be shown


class Found(NamedTuple):
    """An attribute, its probability or else its score, and where a network looked for it, if one learnt to."""

    attribute: str
    score: float
    attention: Float[np.ndarray, "H W"] | None


class Reason(NamedTuple):
    """An attribute, how much it adds to the winner's lead, and its values in the two classes, also as `cells`."""

    attribute: str
    lead: float
    winner: float
    runner_up: float
    cells: tuple[str, str]

    def __str__(self) -> str:
        return f"{self.attribute}: {self.cells[0]} against {self.cells[1]}"


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """Why a photo got its label.

    Attributes:
        attributes: of a blend, those that it sees in the photo. Of any other model, its highest scores, unchecked.
        reasons: the attributes that put the winner ahead of the runner-up.
        shares: of a blend, what its name, description, attributes, photos and prior add to that lead, in log odds.
        rollout: for ViT-ZSL, which has no attention of its own, that of its ViT's class token.
    """

    pixels: UInt8[np.ndarray, "S S 3"]
    top: tuple[Guess, ...]
    attributes: list[Found]
    reasons: list[Reason]
    rollout: Float[np.ndarray, "H W"] | None
    shares: dict[str, float]
    fits: bool | None

    @property
    def label(self) -> str:
        return self.top[0].label

    def headline(self) -> str:
        ranking = ", ahead of ".join(f"{label} ({probability:.0%})" for label, probability in self.top)
        return f"{NONE_OF_THESE} {ranking}" if self.fits is False else ranking

    def titles(self) -> list[str]:
        """For each of `attributes`."""
        return [
            f"{score:+.2f}  {name}" if self.fits is None else f"{score:.0%}  {name}"
            for name, score, _ in self.attributes
        ]

    def __repr__(self) -> str:
        lines = [self.headline()]
        if self.shares:
            lines.append(f"Its lead, in log odds: {', '.join(f'{kind} {x:+.1f}' for kind, x in self.shares.items())}.")
        if self.fits is None:
            lines.append(
                "Top attributes, which validation has not checked (`transzero fit` gives a model that it has):"
            )
        else:
            lines.append("Seen in the photo:" if self.attributes else "No attribute is seen with confidence.")
        lines += [f"  {title}" for title in self.titles()]
        if self.reasons:
            lines.append("Decided by (lead, attribute, winner's value against runner-up's):")
            lines += [f"  {reason.lead:+.2f}  {reason}" for reason in self.reasons]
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


def explain(model: Any, image: AnyImage, top_k: int) -> Explanation:
    if top_k < 1:
        raise InputError(f"top_k cannot be {top_k}. Give 1 or more.")
    pixels, size = model.pixels(image), devices.padded_size(1)
    features = [
        backbone.extract(devices.shard(pad(load_pixels(image, side, backbone.crops)[None], size)))
        for backbone, side in model.backbones
    ]
    photo = jax.device_get(model.look(*features)).take(slice(1))
    attention = model.apply(features[0], model.table.matrix).attention if model.has_network else None
    found = attributes_of(model, photo, None if attention is None else np.asarray(attention)[0])[:top_k]
    rollout = model.loaded_backbone.attention(pixels) if attention is None and not model.blend else None
    prediction, reasons, shares = model.judge("", photo, 2), [], {}
    if len(rivals := [model.table.names.index(guess.label) for guess in prediction.top]) == 2:
        reasons = _reasons(model, photo, features[0], rivals)[:top_k]
        if model.blend:
            parts = model.blend.shares(photo)
            parts["prior"] = model.calibrated(parts["prior"])
            shares = {kind: float(x[0, rivals] @ [1, -1]) / model.temperature for kind, x in parts.items()}
            shares = dict(sorted(((kind, x) for kind, x in shares.items() if x), key=lambda item: -item[1]))
    return Explanation(pixels, prediction.top, found, reasons, rollout, shares, prediction.fits)


def stated(model: Any, photos: Photos) -> list[list[tuple[int, float]]]:
    """For each photo, the attributes that a blend sees in it and their probabilities, the most telling first."""
    traits, solved = model.blend.traits, model.blend.scorer.solved
    usual = (solved.attributes > traits.cuts).mean(0)
    return [
        [(i, float(p[i])) for i in np.argsort(usual - p, kind="stable") if traits.visible[i] and p[i] >= LIKELY]
        for p in traits.probabilities(solved, photos)
    ]


def attributes_of(model: Any, photo: Any, maps: Float[np.ndarray, "A H W"] | None) -> list[Found]:
    """What is stated of a batch of one photo, in order."""
    names = model.table.attributes
    if not model.blend:
        values = photo.attributes[0]
        return [Found(names[i], float(values[i]), None if maps is None else maps[i]) for i in np.argsort(-values)]
    if not (traits := model.blend.traits):
        return []
    shown = traits.attended >= ATTENDED
    return [Found(names[i], p, maps[i] if maps is not None and shown[i] else None) for i, p in stated(model, photo)[0]]


def _reasons(model: Any, photo: Photos, features: Any, rivals: list[int]) -> list[Reason]:
    """An attribute's part in the lead is half of what is lost when the two classes swap its values.

    Where scores are linear in the class attributes, that is exactly its term in the difference.
    """
    table, count = model.table, len(model.table.attributes)
    pair, swap = table.matrix[rivals], np.eye(count + 1, count, dtype=bool)  # the last row swaps nothing
    imagined = np.concatenate([np.where(swap, pair[1], pair[0]), np.where(swap, pair[0], pair[1])])
    scores: Any = np.asarray(model.apply(features, imagined).scores)[:1] if model.has_network else None
    if blend := model.blend:
        classes = blend.classes.take(np.repeat(rivals, count + 1))._replace(attributes=imagined.astype(np.float32))
        shares = blend.with_classes(classes).shares(photo._replace(scores=scores))
        scores = shares.get("attributes", 0 * shares["prior"]) / model.temperature
    winner, runner_up = np.reshape(scores, (2, -1))
    leads, origins = ((winner - runner_up)[-1] - (winner - runner_up)[:-1]) / 2, table.origins

    def reason(i: int) -> Reason:
        a, b = table.values[rivals, i].tolist()
        return Reason(
            table.attributes[i], float(leads[i]), a, b, (_cell(a, origins[i].kind), _cell(b, origins[i].kind))
        )

    return [reason(i) for i in np.argsort(-leads) if leads[i] > 0 and pair[0, i] != pair[1, i]]


def _cell(value: float, kind: str) -> str:
    if np.isnan(value):
        return "unknown"
    return f"{value:.3g}" if kind == "number" else {1.0: "yes", 0.0: "no"}.get(value, "sometimes")
