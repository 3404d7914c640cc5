"""CUB's bird boxes and part keypoints, in the pixels that a backbone sees."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image

from transzero_jax.data.images import Photo, crop_box, read_bytes
from transzero_jax.errors import InputError


class Annotation(NamedTuple):
    """The bird's two corners, and the keypoints that are visible within the crop, all as (x, y)."""

    box: Float[np.ndarray, "2 2"]
    keypoints: dict[str, Float[np.ndarray, " 2"]]


def read_annotations(folder: Path, photos: Sequence[Photo], size: int, crop: bool) -> list[Annotation]:
    """`folder` is CUB_200_2011."""

    def rows(name: str) -> list[list[str]]:
        return [line.strip().split(maxsplit=1) for line in (folder / name).read_text().splitlines() if line.strip()]

    try:
        numbers = {folder / "images" / name: number for number, name in rows("images.txt")}
        names, boxes, points = dict(rows("parts/parts.txt")), dict(rows("bounding_boxes.txt")), dict[str, list]()
        for number, rest in rows("parts/part_locs.txt"):
            part, x, y, visible = rest.split()
            points.setdefault(number, []).extend([(names[part], np.array([x, y], float))] * int(visible))
        found = [(np.array(boxes[n].split(), float), points[n]) for n in (numbers[Path(str(p))] for p in photos)]
    except (KeyError, ValueError, OSError) as error:
        raise InputError(
            f"The boxes and keypoints in {folder} cannot be read ({error}). Restore them, or rename parts/."
        ) from error

    annotations = []
    for photo, (box, keypoints) in zip(photos, found, strict=True):
        whole = Image.open(io.BytesIO(read_bytes(photo))).size
        start, end = np.reshape(crop_box(*whole, size) if crop else (0, 0, *whole), (2, 2))
        corners = (np.array([box[:2], box[:2] + box[2:]]) - start) / (end - start) * size
        moved = {name: (point - start) / (end - start) * size for name, point in keypoints}
        inside = {name: point for name, point in moved.items() if ((point >= 0) & (point <= size)).all()}
        annotations.append(Annotation(corners.clip(0, size), inside))
    return annotations
