"""Models on disk: ours, as safetensors and JSON, and the authors' state dicts."""

import dataclasses
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from transzero_jax import runtime
from transzero_jax.backbones import load_backbone, text
from transzero_jax.backbones.hub import Weights, fetch, read_weights, write_weights
from transzero_jax.backbones.vectors import is_file_of_vectors
from transzero_jax.classifier import Classifier, Images
from transzero_jax.data.tables.table import ClassTable, Space
from transzero_jax.errors import InputError
from transzero_jax.files import read_json, write_json
from transzero_jax.models import authors, build_model, model_settings
from transzero_jax.predictions import write_csv
from transzero_jax.remote import readable

FORMAT = 1
PathLike = str | os.PathLike[str]


def save(classifier: Classifier, folder: Path) -> None:
    """Writes model.json and weights.safetensors. A frozen backbone is named, not copied."""
    backbone, table = classifier.loaded_backbone, classifier.table
    tensors = {"model": classifier.variables, "classes": {"values": table.values, "units": np.float32(table.units)}}
    tensors |= {"backbone": backbone.params} if backbone.tuned else {}
    tensors |= {"space": {"basis": table.space.basis}} if table.space else {}
    write_weights(folder / "weights.safetensors", flatten_dict(tensors, sep="/"))
    description = {
        "format": FORMAT,
        "model": model_settings(classifier.model),
        "backbone": {"name": backbone.name, "fingerprint": backbone.fingerprint},
        "image_size": classifier.image_size,
        "preprocessing": backbone.preprocessing,
        "precision": backbone.precision,
        "calibration": classifier.calibration,
        "temperature": classifier.temperature,
        "classes": table.names,
        "seen": classifier.seen.tolist(),
        "attributes": table.attributes,
        "class_vectors": table.space and table.space.source,
    }
    write_json(folder / "model.json", description)


def load(path: PathLike) -> Classifier:
    """Opens a run's folder, or an exported model."""
    given = readable(path)
    folder = given if (given / "model.json").is_file() else given / "model"
    if not (folder / "model.json").is_file():
        raise InputError(f"{path} holds no model. Give the folder of a finished run, or of an exported model.")
    stored = read_json(folder / "model.json", FORMAT)
    tensors = unflatten_dict(read_weights(folder / "weights.safetensors"), sep="/")
    try:
        name = stored["backbone"]["name"]
        backbone = load_backbone(_inside(folder, "backbone", name), stored["precision"], stored["preprocessing"])
        if backbone.fingerprint != stored["backbone"]["fingerprint"]:
            raise InputError(f"{backbone.name} has changed since {path} was trained on it. Restore it, or train again.")
        backbone = dataclasses.replace(backbone, name=name)
        if "backbone" in tensors:
            backbone = dataclasses.replace(backbone, params=runtime.replicate(tensors["backbone"]), tuned=True)
        space = stored["class_vectors"] and Space(
            _inside(folder, "encoder", stored["class_vectors"]), **tensors["space"]
        )
        return Classifier(
            model=build_model(stored["model"]),
            variables=tensors["model"],
            table=ClassTable(tuple(stored["classes"]), tuple(stored["attributes"]), **tensors["classes"], space=space),
            seen=np.array(stored["seen"]),
            calibration=stored["calibration"],
            temperature=stored["temperature"],
            image_size=stored["image_size"],
            backbone=backbone,
        )
    except KeyError as error:
        raise InputError(f"The model in {folder} lacks {error}. Restore it from a copy.") from error


def _inside(folder: Path, part: str, otherwise: str) -> str:
    """An exported model's own copy of a pretrained one, if it has it."""
    return str(folder / part) if (folder / part).is_dir() else otherwise


def export(model: Classifier | PathLike, folder: PathLike, photos: Images | None = None) -> list[str]:
    """Writes a folder that `load` opens anywhere, with no network and no training data.

    With `photos` it also holds their features and attribute scores. Returns the errors of unreadable ones.
    """
    target = Path(folder).expanduser().absolute()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{folder} exists already. Export to a new folder.")
    classifier = model if isinstance(model, Classifier) else load(model)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".exporting-", dir=target.parent) as aside:
        staged = Path(aside, "model")
        save(classifier, staged)
        pretrained = {"backbone": classifier.loaded_backbone.files}
        if (space := classifier.table.space) and not is_file_of_vectors(space.source):
            pretrained["encoder"] = tuple(fetch(space.source, name) for name in text.FILES)
        for part, files in pretrained.items():
            (staged / part).mkdir()
            for file in files:
                shutil.copyfile(file, staged / part / file.name)
        errors = [] if photos is None else _export_photos(classifier, photos, staged)
        staged.replace(target)
    return errors


def _export_photos(classifier: Classifier, photos: Images, folder: Path) -> list[str]:
    def outputs(features: Any) -> dict[str, Any]:
        output = classifier.apply(features, classifier.table.matrix)
        return output.stages | {"attribute scores": output.attributes}

    results = list(classifier.over(photos, outputs))
    errors = [str(result) for _, result in results if isinstance(result, InputError)]
    if not (read := [(name, result) for name, result in results if not isinstance(result, InputError)]):
        raise InputError(errors[0] if errors else "No photos were given. Name some, or leave them out.")
    write_weights(folder / "features.safetensors", {k: np.stack([result[k] for _, result in read]) for k in read[0][1]})
    with (folder / "attribute_scores.csv").open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        write_csv(file, [["image", *classifier.table.attributes]])
        write_csv(file, ([name, *result["attribute scores"]] for name, result in read))
    return errors


def from_authors(
    source: PathLike | Mapping[str, Any],
    alpha: float | None = None,
    *,
    heads: int = 1,
    self_attention: bool | None = None,
    normalize_vectors: bool | None = None,
    backbone: str = "timm/resnet101.tv_in1k",
    image_size: int = 448,
) -> Classifier:
    """Opens a TransZero++ or TransZero state dict of the authors': a mapping, a safetensors file or a `.pth`.

    Settings that are not given are the authors' for SUN or AWA2, if the weights have that set's
    classes and attributes, and else for CUB.
    """
    weights = _state_dict(source)
    given = {"alpha": alpha, "heads": heads, "self_attention": self_attention, "normalize_vectors": normalize_vectors}
    try:
        model = authors.infer_model(weights, **{key: value for key, value in given.items() if value is not None})
        params, values = authors.convert(weights, model), weights["att"]
        seen, calibration = weights["mask_bias"].ravel() < 0, weights["bias"].item()
    except KeyError as error:
        label = "The state dict" if isinstance(source, Mapping) else source
        raise InputError(
            f"{label} has no {error}. Give the weights of the authors' TransZero++ or TransZero."
        ) from error
    if heads < 1 or model.width % heads:
        raise InputError(f"heads={heads} does not divide the weights' width, {model.width}. Give their head count.")
    names, attributes = (
        [f"{kind} {i + 1}" for i in range(n)] for kind, n in zip(("class", "attribute"), values.shape, strict=True)
    )
    table = ClassTable(tuple(names), tuple(attributes), values)
    return Classifier(model, {"params": params}, table, seen, float(calibration), 1.0, image_size, backbone)


def _state_dict(source: PathLike | Mapping[str, Any]) -> Weights:
    if not isinstance(source, Mapping):
        path = Path(source).expanduser()
        if not path.is_file():
            raise InputError(f"{path} is not a file. Give the path of a .pth or .safetensors file.")
        source = read_weights(path) if path.suffix.lower() == ".safetensors" else _read_pth(path)
    tensors: Any = source.get("state_dict", source)
    return {
        name.removeprefix("state_dict/").removeprefix("module."): np.array(
            value.detach().cpu().float().numpy() if hasattr(value, "detach") else value, np.float32
        )
        for name, value in tensors.items()
    }


def _read_pth(path: Path) -> Mapping[str, Any]:
    try:
        import torch
    except ImportError as error:
        raise InputError(f"{path} needs PyTorch to be read. Install this package's extra [torch].") from error
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # torch reports damage, and objects other than tensors, by many kinds of error
        raise InputError(
            f"{path} is not a file of plain weights. Save it with torch.save(model.state_dict())."
        ) from error
