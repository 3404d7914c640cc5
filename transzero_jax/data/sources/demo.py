"""The demo's data set: drawn birds, stored and read as CUB is."""

import csv
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from transzero_jax.data.sources import register_source
from transzero_jax.data.sources.birds import TRAITS, draw_bird
from transzero_jax.data.sources.xlsa17 import read_xlsa17, with_attribute_names
from transzero_jax.data.task import Task
from transzero_jax.files import cache_home
from transzero_jax.parallel.threads import each_photo

SEEN, UNSEEN, PHOTOS, TEST_SEEN = 60, 10, 10, 2


@register_source("demo", title="demo birds")
def read_demo(data: Any = None) -> Task:
    folder = demo_folder()
    return with_attribute_names(read_xlsa17("demo birds", folder, [folder / "images"]), folder / "attributes.txt")


def demo_folder() -> Path:
    """Draws the birds once. The folder has images/<class>/, parts/<class>/ and classes.csv."""
    folder = cache_home() / "demo-v1"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        aside = Path(tempfile.mkdtemp(prefix=".drawing-", dir=folder.parent))
        try:
            _write(aside)
            if not folder.exists():  # another run may have drawn them meanwhile
                aside.rename(folder)
        finally:
            shutil.rmtree(aside, ignore_errors=True)
    return folder


def _write(folder: Path) -> None:
    import scipy.io

    rng, count = np.random.default_rng(0), SEEN + UNSEEN
    sizes = [len(values) for values in TRAITS.values()]
    combinations = np.transpose(np.unravel_index(rng.choice(np.prod(sizes), count, replace=False), sizes))
    classes = [
        {trait: values[i] for (trait, values), i in zip(TRAITS.items(), row, strict=True)} for row in combinations
    ]
    names = [f"{c['head colour']}-headed_{c['wing colour']}-wing_{i + 1:02}" for i, c in enumerate(classes)]
    attributes = [(trait, value) for trait, values in TRAITS.items() for value in values]
    headings = [f"{trait} {value}" for trait, value in attributes]
    matrix = np.array([[c[trait] == value for trait, value in attributes] for c in classes], int)
    labels, numbers = np.divmod(np.arange(count * PHOTOS), PHOTOS)
    files = [f"{names[label]}/{number}.jpg" for label, number in zip(labels, numbers, strict=True)]

    def draw(i: int) -> None:
        paths = folder / "images" / files[i], (folder / "parts" / files[i]).with_suffix(".png")
        for picture, path in zip(draw_bird(classes[labels[i]], np.random.default_rng(i)), paths, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            picture.save(path, quality=92)

    each_photo("drawing birds", draw, range(len(files)))
    seen, tested = labels < SEEN, numbers < TEST_SEEN
    splits = {"trainval_loc": seen & ~tested, "test_seen_loc": seen & tested, "test_unseen_loc": ~seen}
    meta = {key: np.flatnonzero(chosen) + 1 for key, chosen in splits.items()}
    scipy.io.savemat(folder / "att_splits.mat", meta | {"att": matrix.T, "allclasses_names": np.array(names, object)})
    listing = {"image_files": np.array([f"/images/{file}" for file in files], object), "labels": labels + 1}
    scipy.io.savemat(folder / "res101.mat", listing)
    (folder / "attributes.txt").write_text("\n".join(headings) + "\n")
    with (folder / "classes.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["class", *headings], *([n, *row] for n, row in zip(names, matrix, strict=True))])
