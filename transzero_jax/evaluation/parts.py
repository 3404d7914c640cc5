"""Part localisation on CUB (PCP, Table 6), by the method of APN."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from transzero_jax.data.keypoints import Annotation, read_annotations
from transzero_jax.data.task import Task
from transzero_jax.nn import Outputs
from transzero_jax.pipeline import loaders

# part: (attribute families, keypoints)
PARTS = {
    "head": (
        "bill_shape bill_length bill_color head_pattern eye_color forehead_color nape_color crown_color",
        ("beak", "crown", "forehead", "left eye", "right eye", "nape"),
    ),
    "breast": ("breast_pattern breast_color throat_color", ("breast", "throat")),
    "belly": ("underparts_color belly_color belly_pattern", ("belly",)),
    "back": ("upperparts_color back_color back_pattern", ("back",)),
    "wing": ("wing_color wing_shape wing_pattern", ("left wing", "right wing")),
    "leg": ("leg_color", ("left leg", "right leg")),
}
Point = Float[np.ndarray, " 2"]


def localise(
    task: Task, outputs: Callable[[Any], Outputs], load: loaders.Loader, size: int, crop: bool
) -> dict[str, dict[str, float]]:
    """PCP on the unseen photos as "parts", and as "parts_centre" that of always pointing at the bird's centre.

    It is empty for data without keypoints, and for a model without attention.
    """
    family_of = np.array([name.removeprefix("has_").partition("::")[0] for name in task.table.attributes])
    members = {f: np.flatnonzero(family_of == f) for families, _ in PARTS.values() for f in families.split()}
    if not (task.keypoints and all(map(len, members.values()))):
        return {}
    photos = task.split.test_unseen
    annotations = dict(
        zip(photos, read_annotations(task.keypoints, [task.photos[i] for i in photos], size, crop), strict=True)
    )

    def look(inputs: Any) -> Any:
        return (output := outputs(inputs)).attributes, output.attention

    peaks = []
    for _, (scores, attention) in loaders.map_batches(look, load, photos, "locating parts"):
        if attention is None:
            return {}
        for row, maps in zip(scores, attention, strict=True):
            peaks.append({family: peak(maps[at[row[at].argmax()]], size) for family, at in members.items()})
    centres = [dict.fromkeys(members, a.box.mean(0)) for a in annotations.values()]
    return {"parts": pcp(peaks, annotations.values(), size), "parts_centre": pcp(centres, annotations.values(), size)}


def peak(attention: Float[np.ndarray, "H W"], size: int) -> Point:
    """The (x, y) at which the map, upsampled bilinearly, is highest."""
    heat = np.asarray(Image.fromarray(attention).resize((size, size), Image.Resampling.BILINEAR))
    return np.array(divmod(heat.argmax(), size)[::-1]) + 0.5


def pcp(guesses: list[dict[str, Point]], annotations: Iterable[Annotation], size: int) -> dict[str, float]:
    """The percentage of hits for each part, as a mean over its families and then over photos."""
    hits: dict[str, list[float]] = {}
    for guess, (box, keypoints) in zip(guesses, annotations, strict=True):
        sides = (box[1] - box[0]) / np.sqrt(2)
        for part, (families, names) in PARTS.items():
            if visible := [keypoints[name] for name in names if name in keypoints]:
                found = [_hit(guess[family], np.array(visible), sides, size) for family in families.split()]
                hits.setdefault(part, []).append(float(np.mean(found)))
    rates = {part: 100 * float(np.mean(hits[part])) for part in PARTS if part in hits}
    return rates | {"mean": float(np.mean(list(rates.values())))}


def _hit(point: Point, keypoints: Float[np.ndarray, "K 2"], sides: Point, size: int) -> bool:
    """Whether equal boxes on the point and on its nearest keypoint, shifted into the image, have IoU over 0.5."""
    nearest = keypoints[np.linalg.norm(keypoints - point, axis=1).argmin()]
    ours, theirs = (np.clip(centre, sides / 2, size - sides / 2) for centre in (point, nearest))
    overlap = np.prod((sides - np.abs(ours - theirs)).clip(0))
    return bool(overlap > 0.5 * (2 * np.prod(sides) - overlap))
