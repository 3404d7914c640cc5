"""The sources in the xlsa17 layout: CUB, SUN and AWA2 in the authors' folders, and any other by name."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from transzero_jax.data.sources import register_source
from transzero_jax.data.sources.download import Archive, ensure
from transzero_jax.data.sources.xlsa17 import read_attribute_names, read_xlsa17, with_attribute_names
from transzero_jax.data.task import Task
from transzero_jax.errors import InputError, suggest


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """Where a data set's photos and attribute names lie under the root, and where they come from."""

    images: str
    attribute_names: str
    attributes: int
    archives: tuple[Archive, ...]


_SUN = "https://cs.brown.edu/~gmpatter/Attributes"
SPLITS = "https://datasets.d2.mpi-inf.mpg.de/xian/xlsa17.zip"
BENCHMARKS = {
    "CUB": Benchmark(
        "CUB/CUB_200_2011/images",
        "CUB/attributes.txt",
        312,
        (
            Archive(
                "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
                "CUB",
                "CUB_200_2011/images",
                "97eceeb196236b17998738112f37df78",
            ),
        ),
    ),
    "SUN": Benchmark(
        "SUN/images",
        "SUN/SUNAttributeDB/attributes.mat",
        102,
        (
            Archive(f"{_SUN}/SUNAttributeDB_Images.tar.gz", "SUN", "images"),
            Archive(f"{_SUN}/SUNAttributeDB.tar.gz", "SUN", "SUNAttributeDB/attributes.mat"),
        ),
    ),
    "AWA2": Benchmark(
        "AWA2/Animals_with_Attributes2/JPEGImages",
        "AWA2/Animals_with_Attributes2/predicates.txt",
        85,
        (Archive("https://cvml.ista.ac.at/AwA2/AwA2-data.zip", "AWA2", "Animals_with_Attributes2/JPEGImages"),),
    ),
}


@register_source("xlsa17")
@register_source("CUB")
@register_source("SUN")
@register_source("AWA2")
def read_benchmark(data: Any) -> Task:
    """Reads `xlsa17/data/NAME` under `data.root`, and first downloads what the authors' three sets lack."""
    root, name = Path(data.root).expanduser(), data.name or data.source
    name = name.upper() if name.upper() in BENCHMARKS and not (root / "xlsa17/data" / name).is_dir() else name
    splits, features_only = root / "xlsa17/data" / name, data.features_only
    own_vectors = data.attribute_vectors.lower().endswith(".npy") or data.class_vectors
    if not root.is_dir() and (root.exists() or not root.absolute().parent.is_dir()):
        raise InputError(f"{root} is not a folder. Point data.root at the folder that holds xlsa17/.")
    if benchmark := BENCHMARKS.get(name):
        _fetch(root, name, photos=not features_only, names=not (features_only or own_vectors))
    elif name in ("APY", "AWA1"):  # their splits and features come with the others'
        ensure(Archive(SPLITS, "", f"xlsa17/data/{name}"), root)
    elif not splits.is_dir():
        sets = [folder.name for folder in splits.parent.glob("*/")]
        fix = f"Set data.name to a folder there. {suggest(name, sets)}" if sets else "Point data.root above xlsa17/."
        raise InputError(f"{splits.parent} has no data set {data.name!r}. {fix}")
    usual = benchmark or BENCHMARKS.get(data.source)
    folders = [root / usual.images] if usual else []
    task = read_xlsa17(name, splits, folders if benchmark else [root / name, *folders, splits, root], features_only)

    values = task.table.values
    signed = (values < 0).mean() > 0.1  # as a sentence's vector is, whose entries have no names
    if benchmark and (not signed or data.reading == 1):  # in the authors' sets, the few negatives mean unknown
        task = dataclasses.replace(task, table=dataclasses.replace(task.table, values=np.maximum(values, 0)))
    names = _find_names(root, name)
    if names and (len(read_attribute_names(names)) == values.shape[1] or not (signed or features_only)):
        return with_attribute_names(task, names)
    if features_only or own_vectors:
        return task
    if benchmark and not signed:
        raise InputError(
            f"{root / benchmark.attribute_names} is missing. Copy it there from the data set's archive, "
            "or give data.attribute_vectors as a .npy file."
        )
    vectors = np.random.default_rng(0).standard_normal((values.shape[1], 300), np.float32) / 300**0.5
    note = "its attributes have no names, so their vectors start at random; attributes.txt beside the splits names them"
    return dataclasses.replace(task, attribute_vectors=vectors, notes=(note,))


def _fetch(root: Path, name: str, photos: bool, names: bool) -> None:
    benchmark = BENCHMARKS[name]
    for above in root.absolute().parents:  # a root inside the data would download all of it again
        inside = root.absolute().relative_to(above).parts[0] in (name, "xlsa17")
        if inside and ((above / benchmark.images).is_dir() or (above / "xlsa17/data" / name).is_dir()):
            raise InputError(f"{root} lies inside the data set. Set data.root to {above}.")
    ensure(Archive(SPLITS, "", f"xlsa17/data/{name}"), root)
    for archive in benchmark.archives:
        only_names = Path(archive.folder, archive.provides) == Path(benchmark.attribute_names)
        if (names and not _find_names(root, name)) if only_names else photos:
            ensure(archive, root)


def _find_names(root: Path, name: str) -> Path | None:
    """The list of attribute names, which people keep beside the splits or at various depths of the set's folder."""
    files = [Path(BENCHMARKS[name].attribute_names).name] if name in BENCHMARKS else []
    files = files or ["attributes.txt", "predicates.txt", "attribute_names.txt", "attributes.mat"]
    folders = [f"{name}/", f"{name}/*/", f"{name}/*/attributes/", f"xlsa17/data/{name}/"]
    return next((path for folder in folders for file in files for path in sorted(root.glob(folder + file))), None)
