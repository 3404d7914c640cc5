"""A trained model as users hold it."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8
from PIL import Image

from transzero_jax import runtime
from transzero_jax.backbones import Backbone, load_backbone
from transzero_jax.backbones.vit import ViT
from transzero_jax.data.images import AnyImage, Photo, load_pixels
from transzero_jax.data.sources.folder import expand
from transzero_jax.data.tables.table import ClassTable, find_class, read_table
from transzero_jax.errors import InputError, some
from transzero_jax.layers.basic import Features, unit
from transzero_jax.models import Generative, Model
from transzero_jax.models.outputs import Outputs
from transzero_jax.parallel.threads import THREADS, chunks, lagged, pad, prefetch, progress
from transzero_jax.pipeline.class_vectors import extend
from transzero_jax.predictions import Guess, Prediction, Predictions

if TYPE_CHECKING:
    from transzero_jax.explanation import Explanation

log = logging.getLogger(__name__)
Images = AnyImage | Iterable[AnyImage]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """`backbone` may be a name, which is loaded when the first photo needs it."""

    model: Model
    variables: dict[str, Any]
    table: ClassTable
    seen: Bool[np.ndarray, " C"]
    calibration: float
    temperature: float
    image_size: int
    backbone: Backbone | str

    def __repr__(self) -> str:
        return (
            f"Classifier({self.seen.sum()} seen and {(~self.seen).sum()} unseen classes, {len(self.table.attributes)} "
            f"attributes, {getattr(self.backbone, 'name', self.backbone)} at {self.image_size} px)"
        )

    @functools.cached_property
    def loaded_backbone(self) -> Backbone:
        return load_backbone(self.backbone) if isinstance(self.backbone, str) else self.backbone

    @functools.cached_property
    def apply(self) -> Callable[[Features, Float[Array | np.ndarray, "C A"]], Outputs]:
        """The compiled model, from features and class attributes to all its outputs."""
        precision = getattr(self.backbone, "precision", "float32")
        return functools.partial(runtime.jit(self.model.apply, precision), runtime.replicate(self.variables))

    def pixels(self, image: AnyImage) -> UInt8[np.ndarray, "S S 3"]:
        """The square that the model sees of a photo."""
        return load_pixels(image, self.image_size, getattr(self.backbone, "crops", True))

    def classes(self, source: Any = None) -> tuple[ClassTable, Bool[np.ndarray, " C"]]:
        """A table with the model's columns, and which of its classes the model was trained on, by name."""
        if source is None:
            return self.table, self.seen
        if self.table.space:
            table = extend(self.table, self.table.space, source)
        else:
            table = dataclasses.replace(read_table(source, self.table.attributes), units=self.table.units)
        if isinstance(self.model, Generative):
            likeness = np.max(unit(table.matrix) @ self.variables["constants"]["known"].T, 1)
            if new := [name for name, cosine in zip(table.names, likeness, strict=True) if cosine < 0.9999]:
                raise InputError(
                    f"A generative model has weights only for the classes it was trained with, not for {some(new)}. "
                    "Train it again with them in the table."
                )
        return table, np.array([i is not None and self.seen[i] for i in find_class(table.names, self.table.names)])

    def calibrated(self, scores: Any, seen: Bool[np.ndarray, " C"]) -> Float[np.ndarray, "*B C"]:
        """Eq. 33, in double precision, since scores may be tiny probabilities."""
        return np.asarray(scores, float) + np.where(seen, -self.calibration, self.calibration)

    def ranked(self, scores: Float[np.ndarray, " C"], table: ClassTable, top_k: int) -> tuple[Guess, ...]:
        odds = np.exp((scores - scores.max()) / self.temperature)
        best = np.argsort(-scores, kind="stable")[:top_k]
        return tuple(Guess(table.names[i], p) for i, p in zip(best, (odds[best] / odds.sum()).tolist(), strict=True))

    def score_features(
        self, features: Float[Any, "B H W F"] | Features, classes: Any = None
    ) -> Float[np.ndarray, "B C"]:
        """Calibrated scores of a backbone's raw feature maps."""
        if not isinstance(features, Features):
            if isinstance(getattr(self.backbone, "module", None), ViT):
                raise InputError("This model reads the class token too. Give Features(regions, pooled).")
            regions = np.asarray(features, np.float32)
            if regions.ndim != 4:
                raise InputError(f"The features have shape {regions.shape}. Give [batch, height, width, channels].")
            features = Features(regions, regions.mean((1, 2)))
        table, seen = self.classes(classes)
        return self.calibrated(self.apply(features, table.matrix).scores, seen)

    def predict(self, images: Images, classes: Any = None, top_k: int = 5) -> Predictions:
        """Labels files, folders, globs, PIL images or arrays. `classes` is a table to use in place of the model's.

        An unreadable photo gets a prediction with an `error` and no label, unless none can be read.
        """
        predictions = Predictions(self.stream(images, classes, top_k))
        errors = [p.error for p in predictions if p.error]
        if errors and len(errors) == len(predictions):
            raise InputError(errors[0])
        for error in errors:
            log.warning("%s", error)
        return predictions

    def stream(self, images: Images, classes: Any = None, top_k: int = 5) -> Iterator[Prediction]:
        """As `predict`, but each prediction comes as soon as it is made."""
        if top_k < 1:
            raise InputError(f"top_k cannot be {top_k}. Give 1 or more.")
        table, seen = self.classes(classes)
        matrix = runtime.replicate(table.matrix)
        for name, scores in self.over(images, lambda features: self.apply(features, matrix).scores):
            if isinstance(scores, InputError):
                yield Prediction(name, error=str(scores))
            else:
                yield Prediction(name, self.ranked(self.calibrated(scores, seen), table, top_k))

    def over(self, images: Images, function: Callable[[Features], Any]) -> Iterator[tuple[str, Any]]:
        """Each image's name, and `function` of its features or else the error that reading it gave."""
        named, size = name_images(images), runtime.padded_size(1 if runtime.on_cpu() else 32)

        def decode(item: tuple[str, AnyImage]) -> np.ndarray | InputError:
            try:
                return self.pixels(item[1])
            except InputError as error:
                return error

        def run(decoded: list[Any]) -> tuple[list[Any], Any]:
            if not (good := [pixels for pixels in decoded if not isinstance(pixels, InputError)]):
                return decoded, None
            return decoded, function(self.loaded_backbone.extract(runtime.shard(pad(np.stack(good), size))))

        batches = chunks(named, size)
        results = lagged(map(run, prefetch(lambda batch: list(map(decode, batch)), batches, THREADS)))
        with progress("labelling", len(named), "photo") as bar:
            for batch, (decoded, outputs) in zip(batches, results, strict=True):
                leaves, tree = jax.tree.flatten(jax.device_get(outputs))
                rows = map(tree.unflatten, zip(*leaves, strict=True))
                for (name, _), pixels in zip(batch, decoded, strict=True):
                    yield name, pixels if isinstance(pixels, InputError) else next(rows)
                bar.update(len(batch))

    def explain(self, image: AnyImage, classes: Any = None, top_k: int = 10) -> "Explanation":
        """Where the model finds its top attributes, and which ones decided between its two best classes."""
        from transzero_jax.explanation import explain

        return explain(self, image, classes, top_k)


def name_images(images: Images) -> list[tuple[str, AnyImage]]:
    """Single images, each with a name. Folders and globs are expanded."""
    one_array = getattr(images, "ndim", 0) in (2, 3)
    single = one_array or isinstance(images, str | os.PathLike | Image.Image | Photo)
    named: list[tuple[str, AnyImage]] = []
    listed: Any = [images] if single else images
    for index, image in enumerate(listed):
        if isinstance(image, str | os.PathLike):
            named += [(str(path), path) for path in expand(image)]
        else:
            named.append((str(image) if isinstance(image, Photo) else f"image {index}", image))
    return named
