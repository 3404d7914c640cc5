"""python -m experiments.attention runs/demo: how often attention peaks on the part that an attribute names."""

import sys

import numpy as np
from PIL import Image

import transzero_jax as tz
from transzero_jax.data.sources.birds import PARTS, SIZE
from transzero_jax.data.sources.demo import read_demo
from transzero_jax.evaluation.parts import peak


def rates(model: tz.Classifier) -> dict[str, float]:
    """Over the unseen demo birds and each attribute that a bird has: the peak's hits, and the image centre's."""
    task, hits = read_demo(), []
    photos = [task.photos[i] for i in task.split.test_unseen]
    maps = model.map(lambda features: model.apply(features, model.table.matrix).attention, photos)
    for (name, attention), label in zip(maps, task.labels[task.split.test_unseen], strict=True):
        parts = np.asarray(Image.open("/parts/".join(name.rsplit("/images/", 1)).removesuffix(".jpg") + ".png"))
        for attribute in np.flatnonzero(task.table.values[label]):
            on_part = parts == 1 + PARTS.index(task.table.attributes[attribute].split()[0])
            x, y = peak(attention[attribute], SIZE).astype(int)
            hits.append((on_part[y, x], on_part[SIZE // 2, SIZE // 2]))
    return dict(zip(("attention", "centre"), (100 * np.mean(hits, 0)).tolist(), strict=True))


if __name__ == "__main__":
    print(rates(tz.load(sys.argv[1])))
