"""A TensorFlow Datasets data set as photos, read from array_record without TensorFlow."""

import dataclasses
from typing import Any
from unittest import mock

from transzero_jax.data.images import Photo
from transzero_jax.errors import InputError, cause
from transzero_jax.parallel.threads import each_photo


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    name: str
    source: Any
    index: int
    key: str

    def read_bytes(self) -> bytes:
        return bytes(self.source[self.index][self.key])

    def __str__(self) -> str:
        return f"tfds:{self.name}[{self.index}]"


def read_tfds(spec: str, digits: bool = False) -> tuple[list[Photo], list[str]]:
    """The labelled photos in `NAME` or `NAME@SPLIT`, and their classes. The split is "train" unless it is named.

    Where the label's names are only numbers, a feature such as `label_name` gives them, unless `digits` are wanted.
    """
    try:
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise InputError(f"tfds:{spec} needs TensorFlow Datasets. Install this package's extra [tfds].") from error

    name, _, split = spec.partition("@")
    try:
        with mock.patch.object(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True):  # or it asks a cloud bucket
            builder = tfds.builder(name)
            if not builder.is_prepared():
                builder = tfds.builder(name, file_format="array_record")
                builder.download_and_prepare()
            features = builder.info.features
            image, label = (
                next(key for key in sorted(features, key=lambda key: key != usual) if isinstance(features[key], kind))
                for usual, kind in (("image", tfds.features.Image), ("label", tfds.features.ClassLabel))
            )
            source = builder.as_data_source(split or "train", decoders={image: tfds.decode.SkipDecoding()})
    except Exception as error:  # TFDS reports an unknown, unprepared or unsuitable set by many kinds of error
        raise InputError(
            f"tfds:{spec} cannot be read ({type(error).__name__}: {cause(error)}). It must have an image and a class "
            "label, and be prepared as array_record under TFDS_DATA_DIR."
        ) from error

    names, texts = features[label].names, (f"{label}_name", f"{label}_text", "class_name")
    text = next((key for key in texts if key in features), None) if all(map(str.isdigit, names)) else None

    def class_of(index: int) -> str | None:
        record = source[index]
        if record[label] < 0:
            return None
        found = record[text] if text and not digits else names[int(record[label])]
        return found.decode() if isinstance(found, bytes) else str(found)

    classes = {i: found for i, found in enumerate(each_photo("reading labels", class_of, range(len(source)))) if found}
    if not classes:
        raise InputError(f"tfds:{spec} has no labels. Name a split that has them, as in tfds:{name}@train.")
    return [Record(spec, source, index, image) for index in classes], list(classes.values())
