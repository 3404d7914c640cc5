import numpy as np
import pytest
from conftest import MIXTURES, write_photo

import transzero_jax as tz
from transzero_jax.config.settings import defaults
from transzero_jax.data.images import load_pixels
from transzero_jax.pipeline.tasks import task_of


@pytest.mark.parametrize("names", [["red", "green"], ["0", "1"]])
def test_a_tfds_data_set_is_a_source_of_photos(tmp_path, monkeypatch, names):
    """The labels of `caltech_birds2011` are named by digits, and its `label_name` has the species."""
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    photos = [write_photo(tmp_path / f"{i}.png", MIXTURES[i % 2], i) for i in range(6)]

    class Swatches(tfds.core.GeneratorBasedBuilder):
        name = f"swatches_{names[0]}"
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=names)}
            features["label_name"] = tfds.features.Text()
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for i, photo in enumerate(photos):
                yield i, {"image": photo, "label": i % 2, "label_name": ("001.red", "002.green")[i % 2]}

    (tmp_path / "t.csv").write_text("class,r,g\nRed,1,0\nGreen,0,1\nYellow,1,1\n")
    settings = defaults("transzero") | {"data.source": "folder", "data.table": str(tmp_path / "t.csv")}
    task = task_of(settings | {"data.root": f"tfds:{Swatches.name}"})
    assert sorted(photo.read_bytes() for photo in task.photos) == sorted(photo.read_bytes() for photo in photos)
    brightest = [("Red", "Green")[np.argmax(load_pixels(photo, 8).mean((0, 1)))] for photo in task.photos]
    assert brightest == [task.table.names[label] for label in task.labels]
    with pytest.raises(tz.InputError, match="@absent cannot be read"):
        task_of(settings | {"data.root": f"tfds:{Swatches.name}@absent"})
