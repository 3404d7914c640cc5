"""A trained model as users hold it."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image

from transzero_jax import files
from transzero_jax.backbones import Backbone, load_backbone
from transzero_jax.blend import Photos
from transzero_jax.data.images import AnyImage, Photo, load_pixels
from transzero_jax.data.photos import expand
from transzero_jax.errors import InputError
from transzero_jax.evaluation.metrics import NOT_FINITE
from transzero_jax.inference import classes as changes
from transzero_jax.inference.explanation import Explanation, explain
from transzero_jax.inference.predictions import Guess, Prediction, Predictions
from transzero_jax.methods.stored import Model, save_model
from transzero_jax.nn import Features, Outputs
from transzero_jax.parallel import devices
from transzero_jax.parallel.threads import THREADS, chunks, lagged, pad, prefetch, progress

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)
type Images = AnyImage | Iterable[AnyImage]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Classifier(Model):
    """What `load` returns. It is a value: nothing changes it.

    Attributes:
        table: its classes and their attributes. `seen` marks those that it was trained on.
        model, variables: the Flax module and its weights.
    """

    def __repr__(self) -> str:
        name = " and ".join(getattr(each, "name", str(each)) for each in (self.backbone, self.second) if each)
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

    @property
    def backbones(self) -> list[tuple[Backbone, int]]:
        """Each backbone that a photo goes through, and its image size."""
        return [
            (self.loaded_backbone, self.image_size),
            *([(self.second, self.second.native_size)] if self.second else []),
        ]

    @property
    def has_network(self) -> bool:
        return not self.blend or self.blend.reads_network

    @functools.cached_property
    def _matrix(self) -> Any:
        with jax.core.eval_context():
            return devices.replicate(self.table.matrix)

    @functools.cached_property
    def _compiled(self) -> tuple[Any, Any]:
        with jax.core.eval_context():  # the first call may be inside a caller's jit
            variables = devices.replicate(self.variables)
        dtype = devices.compute_dtype(self.method.config.precision)
        return devices.jit(lambda *arguments: self.model.apply(*arguments), dtype), variables

    def apply(self, features: Features, class_attributes: Float[Any, "C A"]) -> Outputs:
        """All the network's outputs, before calibration. It is compiled, and nests in `jit`, `vmap` and `grad`."""
        if not self.has_network:
            raise InputError("This model is a blend that needs no network. Use score_features.")
        function, variables = self._compiled
        if _traced((features, class_attributes)):
            return function.__wrapped__(self.variables, features, class_attributes)
        with jax.core.eval_context():
            return function(variables, features, class_attributes)

    def look(self, *features: Features) -> Photos:
        """All that `scores` needs of each backbone's features."""
        pooled = (
            dict(zip(self.blend.views, (x.pooled.astype("float32") for x in features), strict=True))
            if self.blend
            else {}
        )
        return Photos(pooled, *self.apply(features[0], self._matrix)[:2]) if self.has_network else Photos(pooled)

    def scores(self, photos: Photos) -> Float[Any, "B C"]:
        """Before calibration."""
        return self.blend.scores(photos) if self.blend else photos.scores

    def stages(self, *features: Features) -> dict[str, Float[Array, "B D"]]:
        """A vector for each photo at each stage, from the backbone's to the network's attribute scores."""
        found = {
            name: jnp.asarray(x.pooled, jnp.float32)
            for name, x in zip(("backbone", "second backbone"), features, strict=False)
        }
        if not self.has_network:
            return found
        outputs = self.apply(features[0], self._matrix)
        return found | outputs.stages | {"attribute scores": outputs.attributes}

    def pixels(self, image: AnyImage) -> UInt8[np.ndarray, "S S 3"]:
        """The square that the model sees of a photo."""
        return load_pixels(image, self.image_size, getattr(self.backbone, "crops", True))

    def with_classes(self, source: Any) -> "Classifier":
        """The model with the classes of a table in place of its own. It knows its own by their names or their rows."""
        return self if source is None else self._with(changes.replaced(self, source))

    def add(self, classes: Any = None, photos: files.PathLike | None = None) -> "Classifier":
        """A model that knows more, with no training. The scores of classes that are not mentioned stay as they are.

        Args:
            classes: a table of new classes, and of corrected cells of known ones.
            photos: a folder with a folder of photos for each of any classes.

        Example:
            model = model.add({"okapi": {"striped": "yes", "hooves": "yes"}}, "more_photos")
        """
        return self._with(changes.added(self, classes, photos))

    def _with(self, fields: dict[str, Any]) -> "Classifier":
        changed = dataclasses.replace(self, **fields)
        vars(changed)["_compiled"] = self._compiled
        return changed

    def save(self, folder: files.PathLike) -> None:
        """Writes a new folder that `load` opens. It names the backbones, which `export` copies."""
        save_model(self, files.new_folder(folder))

    def calibrated(self, scores: Any) -> Float[Any, "*B C"]:
        """Eq. 33. Unless traced it is in double precision, since scores may be tiny probabilities."""
        if not _traced(scores) and not np.isfinite(scores := np.asarray(scores, float)).all():
            raise InputError(NOT_FINITE)
        return scores + np.where(self.seen, -self.calibration, self.calibration)

    def judge(self, name: str, photo: Photos, top_k: int) -> Prediction:
        """The prediction for a batch of one."""
        scores = self.calibrated(raw := self.scores(photo))[0]
        odds, best = np.exp((scores - scores.max()) / self.temperature), np.argsort(-scores, kind="stable")[:top_k]
        top = tuple(Guess(self.table.names[i], float(odds[i] / odds.sum())) for i in best)
        return Prediction(name, top, fits=bool(self.blend.fits(photo, raw)[0]) if self.blend else None)

    def score_features(self, features: Any, classes: Any = None) -> Float[Any, "B C"]:
        """Calibrated scores of a backbone's `Features`, regions [B,H,W,F] or pooled vectors [B,F].

        A model with two backbones takes a list, with the second's pooled vectors last.
        It nests in `jax.jit`, `jax.vmap` and `jax.grad`.
        """
        if self.second and not (isinstance(features, list) and len(features) == 2):
            raise InputError(f"This model reads {self.second.name} too. Give [features, that one's pooled vectors].")
        (first, *rest), model = features if self.second else [features], self.with_classes(classes)
        more = (x if isinstance(x, Features) else Features(None, x) for x in rest)
        return model.calibrated(model.scores(model.look(self._features(first), *more)))

    def _features(self, given: Any) -> Features:
        if isinstance(given, Features):
            return given
        x = given if _traced(given) else np.asarray(given, np.float32)
        if x.ndim == 2 and not (self.has_network and self.method.needs_regions):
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
        _report([p.error for p in predictions if p.error], len(predictions))
        return predictions

    def stream(self, images: Images, classes: Any = None, top_k: int = 5) -> Iterator[Prediction]:
        """As `predict`, but each prediction comes as soon as it is made."""
        if top_k < 1:
            raise InputError(f"top_k cannot be {top_k}. Give 1 or more.")
        model = self.with_classes(classes)
        for name, photo in model.map(model.look, images):
            if isinstance(photo, InputError):
                yield Prediction(name, error=str(photo))
            else:
                yield model.judge(name, photo.take(None), top_k)

    def describe(self, images: Images) -> "pd.DataFrame":
        """The probability of each attribute in each photo, a row a photo. An unreadable one's row is NaN.

        A photo has a word or a flag if its class does, and a number if its class is above the table's median.
        `attrs["reliability"]` gives each attribute's, from 0 (no better than its base rate) to 1.
        """
        import pandas as pd

        if not (self.blend and (traits := self.blend.traits)):
            raise InputError(
                "This model has not learnt to describe photos. Run `transzero fit` with a table of attributes."
            )
        found = list(self.map(self.look, images))
        read = [i for i, (_, photo) in enumerate(found) if not isinstance(photo, InputError)]
        _report(errors := [str(photo) for _, photo in found if isinstance(photo, InputError)], len(found))
        values = np.full((len(found), len(self.table.attributes)), np.nan)
        if read:
            photos = jax.tree.map(lambda *rows: np.stack(rows), *(found[i][1]._replace(scores=None) for i in read))
            values[read] = traits.probabilities(self.blend.scorer.solved, photos)
        frame = pd.DataFrame(values, pd.Index([name for name, _ in found], name="image"), list(self.table.attributes))
        frame.attrs = {"reliability": dict(zip(frame, traits.reliability.tolist(), strict=True)), "errors": errors}
        return frame

    def map(self, function: Callable[..., Any], images: Images) -> Iterator[tuple[str, Any]]:
        """Each image's name, and `function` of each backbone's features or else the error that reading it gave."""
        named, backbones = name_images(images), self.backbones
        size = devices.padded_size(devices.for_device(1 if len(named) < 16 else 4, 32))

        def decode(item: tuple[str, AnyImage]) -> dict[int, np.ndarray] | InputError:
            try:
                return {side: load_pixels(item[1], side, backbones[0][0].crops) for side in {s for _, s in backbones}}
            except InputError as error:
                return error

        def run(batch: list[Any]) -> tuple[list[Any], Any]:
            decoded = [next(pixels) for _ in batch]
            if not (good := [x for x in decoded if not isinstance(x, InputError)]):
                return decoded, None
            stacks = ((backbone, np.stack([x[side] for x in good])) for backbone, side in backbones)
            return decoded, function(*(backbone.extract(devices.shard(pad(x, size))) for backbone, x in stacks))

        batches, pixels = chunks(named, size), prefetch(decode, named, 2 * max(size, THREADS))
        with progress("labelling", len(named), "photo") as bar:
            for batch, (decoded, outputs) in zip(batches, lagged(map(run, batches)), strict=True):
                leaves, tree = jax.tree.flatten(jax.device_get(outputs))
                rows = map(tree.unflatten, zip(*leaves, strict=True))
                for (name, _), x in zip(batch, decoded, strict=True):
                    yield name, x if isinstance(x, InputError) else next(rows)
                bar.update(len(batch))

    def explain(self, image: AnyImage, classes: Any = None, top_k: int = 10) -> Explanation:
        """What the model sees in a photo, and what decided between its two best classes."""
        return explain(self.with_classes(classes), image, top_k)


def _report(errors: list[str], photos: int) -> None:
    if errors and len(errors) == photos:
        raise InputError(errors[0])
    for error in errors:
        log.warning("%s", error)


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
