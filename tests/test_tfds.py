import numpy as np
import pytest
from conftest import MIXTURES, write_photo

import transzero_jax as tz
from transzero_jax.data.images import load_pixels
from transzero_jax.data.sources.folder import read_folder
from transzero_jax.data.tables.table import read_table


def test_a_tfds_data_set_is_a_source_of_photos(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    photos = [write_photo(tmp_path / f"{i}.png", MIXTURES[i % 2], i) for i in range(6)]

    class Swatches(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=["red", "green"])}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield from ((i, {"image": photo, "label": i % 2}) for i, photo in enumerate(photos))

    (tmp_path / "t.csv").write_text("class,r,g\nRed,1,0\nGreen,0,1\nYellow,1,1\n")
    task = read_folder("tfds:swatches", read_table(tmp_path / "t.csv").sorted(), "t.csv")
    assert sorted(photo.read_bytes() for photo in task.photos) == sorted(photo.read_bytes() for photo in photos)
    brightest = [("Red", "Green")[np.argmax(load_pixels(photo, 8).mean((0, 1)))] for photo in task.photos]
    assert brightest == [task.table.names[label] for label in task.labels]
    with pytest.raises(tz.InputError, match="tfds:swatches@absent cannot be read"):
        read_folder("tfds:swatches@absent", task.table, "t.csv")
