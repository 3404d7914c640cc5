"""A TensorFlow Datasets data set as a source of photos, read from array_record without TensorFlow."""

import dataclasses
from collections.abc import Sequence
from typing import Any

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


def read_tfds(spec: str) -> dict[str, Sequence[Photo]]:
    """Each class's photos in `NAME` or `NAME@SPLIT`. The split is "train" unless it is named."""
    try:
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise InputError(f"tfds:{spec} needs TensorFlow Datasets. Install this package's extra [tfds].") from error
    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # or it asks a cloud bucket about every data set

    name, _, split = spec.partition("@")
    try:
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

    groups: dict[str, list[Photo]] = {}
    for index, value in enumerate(each_photo("reading labels", lambda i: int(source[i][label]), range(len(source)))):
        if value >= 0:
            groups.setdefault(features[label].names[value], []).append(Record(spec, source, index, image))
    return dict(groups)
