"""A trained model as users hold it."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8
from PIL import Image

from transzero_jax.backbones import Backbone, load_backbone
from transzero_jax.data.images import AnyImage, Photo, load_pixels
from transzero_jax.data.photos import expand
from transzero_jax.data.tables import ClassTable, find_class, read_table
from transzero_jax.errors import InputError
from transzero_jax.evaluation.metrics import NOT_FINITE
from transzero_jax.inference.explanation import Explanation, explain
from transzero_jax.inference.predictions import Guess, Prediction, Predictions
from transzero_jax.methods.stored import Model
from transzero_jax.nn import Features, Outputs
from transzero_jax.parallel import devices
from transzero_jax.parallel.threads import THREADS, chunks, lagged, pad, prefetch, progress
from transzero_jax.pipeline.class_vectors import extend

log = logging.getLogger(__name__)
Images = AnyImage | Iterable[AnyImage]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Classifier(Model):
    """What `load` returns. It is a value: nothing changes it.

    Attributes:
        table: its classes and their attributes. `seen` marks those that it was trained on.
        model, variables: the Flax module and its weights.
    """

    def __repr__(self) -> str:
        name = getattr(self.backbone, "name", self.backbone)
        return (
            f"Classifier({self.seen.sum()} seen and {(~self.seen).sum()} unseen classes, "
            f"{len(self.table.attributes)} attributes, {f'{name} at {self.image_size} px' if name else 'no backbone'})"
        )

    @functools.cached_property
    def model(self) -> Any:
        return self.method.model()

    @functools.cached_property
    def loaded_backbone(self) -> Backbone:
        if self.backbone is None:
            raise InputError("This model was trained on features, and cannot read photos. Use score_features.")
        return load_backbone(self.backbone) if isinstance(self.backbone, str) else self.backbone

    @functools.cached_property
    def _compiled(self) -> tuple[Any, Any]:
        with jax.ensure_compile_time_eval():  # the first call may be inside a caller's jit
            variables = devices.replicate(self.variables)
        dtype = devices.compute_dtype(self.method.config.precision)
        return devices.jit(lambda *arguments: self.model.apply(*arguments), dtype), variables

    def apply(self, features: Features, class_attributes: Float[Any, "C A"]) -> Outputs:
        """All the model's outputs, before calibration. It is compiled, and nests in `jit`, `vmap` and `grad`."""
        function, variables = self._compiled
        if _traced((features, class_attributes)):
            return function.__wrapped__(self.variables, features, class_attributes)
        with jax.ensure_compile_time_eval():
            return function(variables, features, class_attributes)

    def stages(self, features: Features) -> dict[str, Float[Array, "B D"]]:
        """A vector for each photo at each stage, from the backbone's to the attribute scores."""
        outputs = self.apply(features, self.table.matrix)
        pooled = jnp.asarray(features.pooled, jnp.float32)
        return {"backbone": pooled} | outputs.stages | {"attribute scores": outputs.attributes}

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
            table = read_table(source, like=self.table)
        self.method.check_classes(self.variables, table)
        return table, np.array([i is not None and self.seen[i] for i in find_class(table.names, self.table.names)])

    def calibrated(self, scores: Any, seen: Bool[np.ndarray, " C"]) -> Float[Any, "*B C"]:
        """Eq. 33. Unless traced it is in double precision, since scores may be tiny probabilities."""
        if not _traced(scores) and not np.isfinite(scores := np.asarray(scores, float)).all():
            raise InputError(NOT_FINITE)
        return scores + np.where(seen, -self.calibration, self.calibration)

    def ranked(self, scores: Float[np.ndarray, " C"], table: ClassTable, top_k: int) -> tuple[Guess, ...]:
        odds = np.exp((scores - scores.max()) / self.temperature)
        best = np.argsort(-scores, kind="stable")[:top_k]
        return tuple(Guess(table.names[i], p) for i, p in zip(best, (odds[best] / odds.sum()).tolist(), strict=True))

    def score_features(self, features: Any, classes: Any = None) -> Float[Any, "B C"]:
        """Calibrated scores of a backbone's `Features`, regions [B,H,W,F] or pooled vectors [B,F].

        It nests in `jax.jit`, `jax.vmap` and `jax.grad`.
        """
        table, seen = self.classes(classes)
        return self.calibrated(self.apply(self._features(features), table.matrix).scores, seen)

    def _features(self, given: Any) -> Features:
        if isinstance(given, Features):
            return given
        x = given if _traced(given) else np.asarray(given, np.float32)
        if x.ndim == 2 and not self.method.needs_regions:
            return Features(None, x)
        if x.ndim != 4:
            raise InputError(f"The features have shape {x.shape}. Give [batch, height, width, channels].")
        if isinstance(self.backbone, Backbone) and not self.backbone.network.averaged:
            raise InputError("This model reads the class token too. Give Features(regions, pooled).")
        return Features(x, x.mean((1, 2)))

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
        matrix = devices.replicate(table.matrix)
        for name, scores in self.map(lambda features: self.apply(features, matrix).scores, images):
            if isinstance(scores, InputError):
                yield Prediction(name, error=str(scores))
            else:
                yield Prediction(name, self.ranked(self.calibrated(scores, seen), table, top_k))

    def map(self, function: Callable[[Features], Any], images: Images) -> Iterator[tuple[str, Any]]:
        """Each image's name, and `function` of its features or else the error that reading it gave."""
        named, size = name_images(images), devices.padded_size(devices.for_device(1, 32))
        extract = self.loaded_backbone.extract

        def decode(item: tuple[str, AnyImage]) -> np.ndarray | InputError:
            try:
                return self.pixels(item[1])
            except InputError as error:
                return error

        def run(batch: list[Any]) -> tuple[list[Any], Any]:
            decoded = [next(pixels) for _ in batch]
            if not (good := [x for x in decoded if not isinstance(x, InputError)]):
                return decoded, None
            return decoded, function(extract(devices.shard(pad(np.stack(good), size))))

        batches, pixels = chunks(named, size), prefetch(decode, named, 2 * max(size, THREADS))
        with progress("labelling", len(named), "photo") as bar:
            for batch, (decoded, outputs) in zip(batches, lagged(map(run, batches)), strict=True):
                leaves, tree = jax.tree.flatten(jax.device_get(outputs))
                rows = map(tree.unflatten, zip(*leaves, strict=True))
                for (name, _), x in zip(batch, decoded, strict=True):
                    yield name, x if isinstance(x, InputError) else next(rows)
                bar.update(len(batch))

    def explain(self, image: AnyImage, classes: Any = None, top_k: int = 10) -> Explanation:
        """Where the model finds its top attributes, and which ones decided between its two best classes."""
        return explain(self, image, classes, top_k)


def _traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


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
