"""A trained model, and its files: model.json, which names the method, and weights.safetensors."""

import dataclasses
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Bool

from transzero_jax import files
from transzero_jax.backbones import Backbone, load_backbone
from transzero_jax.blend import Blend
from transzero_jax.config.settings import defaults, nest, used
from transzero_jax.data.tables.table import ClassTable, Space
from transzero_jax.errors import InputError
from transzero_jax.methods.method import Method, Variables, method_of
from transzero_jax.runs import formats


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """All that training leaves. `backbone` is None for a model of features, or a name that is not loaded yet.

    With a `blend`, the method's network is one source of the scores, or none. `second` is its other backbone, if any.
    """

    method: Method
    variables: Variables
    table: ClassTable
    seen: Bool[np.ndarray, " C"]
    calibration: float
    temperature: float
    image_size: int
    backbone: Backbone | str | None
    blend: Blend | None = None
    second: Backbone | None = None


def method_title(method: Method, blend: Blend | None) -> str:
    if not blend:
        return method.name
    return f"blend with {method.name}" if blend.reads_network else "blend"


def uses_names(table: ClassTable, blend: Blend | None) -> bool:
    """Whether class names or free text have a part in the scores."""
    return bool(table.space or (blend and blend.reads_texts))


def save_model(model: Model, folder: Any, portable: bool = False) -> None:
    """A frozen backbone is named, not copied. A `portable` model names no path of this machine."""
    backbone, table, name = model.backbone, model.table, files.bare if portable else str
    backbone = load_backbone(backbone) if isinstance(backbone, str) else backbone
    schema, arrays = table.stored()
    classes = {"values": table.values, "units": np.float32(table.units)}
    tensors = {"model": model.variables, "classes": classes, "schema": arrays}
    if backbone and backbone.tuned:
        tensors["backbone"] = backbone.params
    if table.space:
        tensors["space"] = {"basis": table.space.basis}
    if model.blend:
        tensors["blend"] = model.blend.stored()

    def about(backbone: Backbone) -> dict[str, Any]:
        return {
            "name": name(backbone.files.label if portable and backbone.files.folder else backbone.files.pinned),
            "fingerprint": backbone.fingerprint,
            "statistics": np.asarray(backbone.network.statistics).tolist(),
        }

    settings = used(model.method.flat)
    description = {
        "format": formats.FORMAT,
        "method": model.method.name,
        "settings": {key: value for key, value in settings.items() if _shapes_the_model(key)},
        "backbone": backbone and about(backbone),
        "second": model.second and about(model.second),
        "image_size": model.image_size,
        "preprocessing": "stretch" if backbone and not backbone.crops else "crop",
        "precision": model.method.config.precision,
        "calibration": model.calibration,
        "temperature": model.temperature,
        "classes": table.names,
        "seen": model.seen.tolist(),
        "attributes": table.attributes,
        "schema": schema,
        "class_vectors": table.space and name(table.space.source),
    }
    files.write_tensors(folder / "weights.safetensors", flatten_dict(tensors, sep="/"))
    files.write_json(folder / "model.json", description)


def _shapes_the_model(key: str) -> bool:
    return key.partition(".")[0] not in ("name", "seed", "precision", "data", "backbone", "blend", "train", "loss")


def load_model(folder: Any) -> dict[str, Any]:
    """The fields of the `Model` in `folder`. Nothing in it is run as code."""
    try:
        stored = formats.model_description(formats.read_versioned(folder / "model.json"))
        tensors = nest(formats.model_tensors(files.read_tensors(folder / "weights.safetensors"), stored), "/")
        settings = defaults(stored["settings"]["model.kind"]) | stored["settings"] | {"precision": stored["precision"]}
        source = stored["class_vectors"]
        space = source and Space(_inside(folder, "encoder", source), **tensors["space"])
        table = ClassTable(tuple(stored["classes"]), tuple(stored["attributes"]), **tensors["classes"], space=space)
        return {
            "method": method_of(settings),
            "variables": tensors.get("model", {}),
            "table": table.restored(stored.get("schema", {}), tensors.get("schema", {})),
            "seen": np.array(stored["seen"]),
            "backbone": stored["backbone"] and _backbone(folder, stored, "backbone", tensors.get("backbone")),
            "blend": Blend.restore(tensors["blend"]) if "blend" in tensors else None,
            "second": stored.get("second") and _backbone(folder, stored, "second"),
            **{key: stored[key] for key in ("calibration", "temperature", "image_size")},
        }
    except KeyError as error:
        raise InputError(f"The model in {folder} lacks {error}. Restore it from a copy.") from error


def _backbone(folder: Any, stored: dict[str, Any], part: str, tuned: Any = None) -> Backbone:
    name, statistics = stored[part]["name"], stored[part]["statistics"]
    backbone = load_backbone(_inside(folder, part, name), stored["precision"], stored["preprocessing"], statistics)
    if backbone.fingerprint != stored[part]["fingerprint"]:
        raise InputError(
            f"{backbone.name} has changed since the model in {folder} was trained on it. Restore its files, or as "
            "the backbone's name in model.json give their folder, or a hub model's NAME@REVISION of that time."
        )
    backbone.files.label = name
    return backbone.with_params(tuned) if tuned else backbone


def _inside(folder: Any, part: str, otherwise: str) -> str:
    """An exported model's own copy of a pretrained one, if it has it."""
    return str(files.fetched(folder / part)) if (folder / part).is_dir() else otherwise
