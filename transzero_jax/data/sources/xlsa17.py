"""CUB, SUN and AWA2 with the splits of Xian et al., in the folders that the authors' code uses."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import numpy as np

from transzero_jax.data.sources.download import Archive, ensure
from transzero_jax.data.tables.table import ClassTable
from transzero_jax.data.task import Indices, Split, Task
from transzero_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """Where a data set's photos and attribute names lie under the root, and where they come from."""

    images: str
    attribute_names: str
    archives: tuple[Archive, ...]


_SUN = "https://cs.brown.edu/~gmpatter/Attributes"
_SPLITS = "https://datasets.d2.mpi-inf.mpg.de/xian/xlsa17.zip"
BENCHMARKS = {
    "CUB": Benchmark(
        "CUB/CUB_200_2011/images",
        "CUB/attributes.txt",
        (
            Archive(_SPLITS, "", "xlsa17/data/CUB"),
            Archive(
                "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
                "CUB",
                "CUB_200_2011/images",
                "md5:97eceeb196236b17998738112f37df78",
            ),
        ),
    ),
    "SUN": Benchmark(
        "SUN/images",
        "SUN/SUNAttributeDB/attributes.mat",
        (
            Archive(_SPLITS, "", "xlsa17/data/SUN"),
            Archive(f"{_SUN}/SUNAttributeDB_Images.tar.gz", "SUN", "images"),
            Archive(f"{_SUN}/SUNAttributeDB.tar.gz", "SUN", "SUNAttributeDB/attributes.mat"),
        ),
    ),
    "AWA2": Benchmark(
        "AWA2/Animals_with_Attributes2/JPEGImages",
        "AWA2/Animals_with_Attributes2/predicates.txt",
        (
            Archive(_SPLITS, "", "xlsa17/data/AWA2"),
            Archive("https://cvml.ista.ac.at/AwA2/AwA2-data.zip", "AWA2", "Animals_with_Attributes2/JPEGImages"),
        ),
    ),
}


def read_benchmark(name: str, root: Path, need_names: bool = True) -> Task:
    """Reads a benchmark, and first downloads what is absent.

    Attribute names that are neither there nor needed are replaced by numbers.
    """
    benchmark = BENCHMARKS[name]
    if not root.is_dir() and (root.exists() or not root.absolute().parent.is_dir()):
        raise InputError(f"{root} is not a folder. Point data.root at the folder that holds {name}/ and xlsa17/.")
    for above in root.absolute().parents:  # a root inside the data would download all of it again
        if (above / benchmark.images).is_dir() and root.absolute().is_relative_to(above / name):
            raise InputError(f"{root} lies inside the data set. Set data.root to {above}.")
    names = _find_names(root, benchmark)
    for archive in benchmark.archives:
        only_names = root / archive.folder / archive.provides == root / benchmark.attribute_names
        if not only_names or (need_names and not names):
            ensure(archive, root)
    names = _find_names(root, benchmark)
    if need_names and not names:
        raise InputError(
            f"{root / benchmark.attribute_names} is missing. Copy it there from the data set's archive, "
            "or give data.attribute_vectors as a .npy file."
        )
    return read_xlsa17(name, root / "xlsa17/data" / name, root / benchmark.images, names)


def _find_names(root: Path, benchmark: Benchmark) -> Path | None:
    """The list of attribute names, which people keep at various depths of the data set's folder."""
    expected = Path(benchmark.attribute_names)
    patterns = [f"{expected.parts[0]}/{depth}{expected.name}" for depth in ("", "*/", "*/attributes/")]
    return next((path for pattern in patterns for path in sorted(root.glob(pattern))), None)


def read_xlsa17(name: str, splits: Path, images: Path, attribute_names: Path | None) -> Task:
    """Reads `att_splits.mat` and `res101.mat` in the folder `splits`."""
    source = splits / "att_splits.mat"
    locations = ("trainval_loc", "test_seen_loc", "test_unseen_loc")
    meta = _read_mat(source, ("att", "allclasses_names", *locations), optional=("train_loc", "val_loc"))
    listing = _read_mat(splits / "res101.mat", ("image_files", "labels"))

    def indices(key: str, values: np.ndarray, count: int) -> Indices:
        values = np.atleast_1d(values).astype(int) - 1
        if not len(values) or values.min() < 0 or values.max() >= count:
            raise InputError(f"{splits}: {key} must hold numbers from 1 to {count}. Use .mat files of one release.")
        return values

    classes = tuple(str(c) for c in meta["allclasses_names"])
    values = np.maximum(meta["att"].T, 0).astype(np.float32)
    if values.ndim != 2 or len(values) != len(classes) or not np.isfinite(values).all():
        raise InputError(
            f"{source}: att has shape {meta['att'].shape}, and must hold a column of finite attributes for each "
            f"of the {len(classes)} classes. Restore the file."
        )
    names = _read_names(attribute_names) if attribute_names else [f"attribute {i + 1}" for i in range(values.shape[1])]
    if len(names) != values.shape[1]:
        raise InputError(
            f"{attribute_names} names {len(names)} attributes, but {source} has {values.shape[1]}. "
            "Use the list that belongs to this data set."
        )

    # The listed paths are those of the machine that made the splits.
    photos = [images / re.sub("/+", "/", f).rpartition(f"/{images.name}/")[2] for f in listing["image_files"]]
    labels = indices("labels", listing["labels"], len(classes))
    if len(labels) != len(photos):
        raise InputError(f"{splits / 'res101.mat'} has {len(labels)} labels for {len(photos)} photos. Restore it.")
    train, seen, unseen = (indices(key, meta[key], len(photos)) for key in locations)
    validation, release = None, None
    if "train_loc" in meta and "val_loc" in meta:  # in the first release, these two hold test photos
        kept, held = (np.intersect1d(indices(k, meta[k], len(photos)), train) for k in ("train_loc", "val_loc"))
        validation = (kept, held) if len(kept) and len(held) else None
        leaky = len(kept) + len(held) < meta["train_loc"].size + meta["val_loc"].size
        release = "xlsa17, first release" if leaky else "xlsa17, with the lists of version 2.0"
    split = Split(train, seen, unseen, np.arange(len(classes)))
    keypoints = images.parent if (images.parent / "parts/part_locs.txt").is_file() else None
    task = Task(name, photos, labels, ClassTable(classes, tuple(names), values), split, validation, release, keypoints)
    task.check(source)
    return task


def _read_mat(path: Path, keys: tuple[str, ...], optional: tuple[str, ...] = ()) -> dict[str, Any]:
    import scipy.io

    try:
        with path.open("rb") as file:
            content = scipy.io.loadmat(file, squeeze_me=True, variable_names=keys + optional)
    except Exception as error:  # SciPy reports a damaged file by many kinds of error
        raise InputError(f"{path} cannot be read ({error}). Restore it from its archive.") from error
    if missing := [key for key in keys if key not in content]:
        raise InputError(f"{path} has no {missing[0]}. Restore it from its archive.")
    return content


def _read_names(path: Path) -> list[str]:
    if path.suffix == ".mat":
        return [str(name) for name in _read_mat(path, ("attributes",))["attributes"]]
    lines = path.read_text("utf-8-sig", "replace").splitlines()
    return [re.sub(r"^\d+\s+", "", line.strip()) for line in lines if line.strip()]
