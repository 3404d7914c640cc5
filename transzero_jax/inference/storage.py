"""Opening a stored model, and exporting one."""

import io
import tempfile
from pathlib import Path

import jax
import numpy as np

from transzero_jax import files
from transzero_jax.backbones import text
from transzero_jax.backbones.hub import Repository
from transzero_jax.backbones.vectors import is_file_of_vectors
from transzero_jax.errors import InputError
from transzero_jax.inference.classifier import Classifier, Images
from transzero_jax.inference.predictions import write_csv
from transzero_jax.methods.stored import load_model, save_model


def load(path: files.PathLike) -> Classifier:
    """Opens a run's folder, or an exported model, on a disk or in a bucket. Nothing in it is run as code."""
    given = files.locate(path)
    for folder in (given / "model", given):
        if (folder / "model.json").exists():
            return Classifier(**load_model(folder))
    raise InputError(f"{path} holds no model. Give the folder of a finished run, or of an exported model.")


def export(model: Classifier | files.PathLike, folder: files.PathLike, photos: Images | None = None) -> list[str]:
    """Writes a folder that `load` opens anywhere, with no network. It holds no photo, and no path of this machine.

    With `photos` it also holds their features and attribute scores. Returns the errors of unreadable ones.
    """
    target, remote = files.locate(folder), files.is_remote(folder)
    # A bucket has no rename, so the mark tells an export that was cut short from other people's files.
    unfinished = target / ".exporting"
    if not (remote and unfinished.exists()):
        files.new_folder(folder)
    classifier = model if isinstance(model, Classifier) else load(model)
    beside = files.cache_home() if remote else target.absolute().parent
    beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".exporting-", dir=beside) as aside:
        errors = _write(classifier, staged := Path(aside, "model"), photos)
        if not remote:
            staged.replace(target)
            return errors
        files.write_bytes(unfinished, b"")
        for path in sorted(filter(Path.is_file, staged.rglob("*")), key=lambda path: path.name == "model.json"):
            files.copy(path, target / path.relative_to(staged).as_posix())
        unfinished.unlink()
    return errors


def _write(classifier: Classifier, folder: Path, photos: Images | None) -> list[str]:
    save_model(classifier, folder, portable=True)
    pretrained = {"backbone": classifier.loaded_backbone.files} if classifier.backbone else {}
    if classifier.second:
        pretrained["second"] = classifier.second.files
    if classifier.blend and classifier.blend.reads_texts:
        classifier.backbones[-1][0].files.fetch("tokenizer.json", fingerprinted=False)
    if (space := classifier.table.space) and not is_file_of_vectors(space.source):
        pretrained["encoder"] = text.repository(space.source)
    for part, repository in pretrained.items():
        _copy(repository, folder / part)
    return [] if photos is None else _write_features(classifier, photos, folder)


def _copy(repository: Repository, folder: Path) -> None:
    for name, path in repository.fetched.items():
        files.copy(path, folder / name)


def _write_features(classifier: Classifier, photos: Images, folder: Path) -> list[str]:
    results = list(classifier.map(lambda *x: (classifier.stages(*x), classifier.look(*x)), photos))
    errors = [str(result) for _, result in results if isinstance(result, InputError)]
    if not (read := [(name, result) for name, result in results if not isinstance(result, InputError)]):
        raise InputError(errors[0] if errors else "No photos were given. Name some, or leave them out.")
    stages, looks = jax.tree.map(lambda *rows: np.stack(rows), *(result for _, result in read))
    files.write_tensors(folder / "features.safetensors", stages)
    names, scores = files.relative_names([name for name, _ in read]), stages.get("attribute scores", [()] * len(read))
    if (blend := classifier.blend) and blend.traits and not classifier.has_network:
        scores = blend.traits.probabilities(blend.scorer.solved, looks)
    rows = [[name, *row] for name, row in zip(names, scores, strict=True)]
    write_csv(table := io.StringIO(), [["image", *classifier.table.attributes], *rows])
    files.write_bytes(folder / "attribute_scores.csv", table.getvalue().encode("utf-8-sig", "replace"))
    return errors
