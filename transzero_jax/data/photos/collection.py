"""Labelled photos: a folder for each class or a list of labels, whole or in train, val and test parts."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from transzero_jax.data.images import Photo
from transzero_jax.data.photos.labels import LIST_NAME, read_labels
from transzero_jax.data.photos.listing import Files, Place, is_photo, list_files
from transzero_jax.data.tables.names import find_class, name_key
from transzero_jax.errors import InputError, some

_PART = re.compile(
    r"(?:seg )?(?:(train)(?:ing| ?val)?|(val)(?:id|idation)?|(test)(?:ing)?)(?:[ -]?(?:un)?seen|[ -]?set)?"
)
_TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".ods")


@dataclasses.dataclass(frozen=True)
class Collection:
    """Photos, the class of each as its source names it, and whether it is in a test part.

    `notes` say what was left out. `barren` gives, for each folder with files but no photo, some of those files.
    """

    photos: Sequence[Photo]
    classes: Sequence[str]
    tested: Sequence[bool]
    notes: Sequence[str] = ()
    barren: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The distinct classes."""
        return list(dict.fromkeys(self.classes))

    @property
    def training_size(self) -> tuple[int, int]:
        """How many photos there are to train on, and of how many classes."""
        classes = [name for name, tested in zip(self.classes, self.tested, strict=True) if not tested]
        return len(classes), len(set(classes))


def read_collection(root: str, names: Sequence[str] = ()) -> Collection:
    """The labelled photos in a folder, a zip or "tfds:NAME". `names` are classes that it may have."""
    if root.startswith("tfds:"):
        from transzero_jax.data.photos.tfds import read_tfds

        photos, classes = read_tfds(root.removeprefix("tfds:"))
        return Collection(photos, classes, [False] * len(photos))
    path = Path(root).expanduser()
    if not path.is_dir() and not (path.is_file() and path.suffix.lower() == ".zip"):
        raise InputError(
            f"{path} is not a folder or a zip. Give the folder that holds a folder of photos for each class."
        )
    files = list_files(path)
    places = [place for place, file in files.items() if is_photo(file)]
    top = _top(places, names)
    parted = _is_parted([place[top:] for place in places if len(place) > top + 1])
    depth = top + parted  # of the classes' folders

    def part_of(place: Place) -> str | None:
        return _part(place[top]) if parted else "train"

    labels = {place: (place[depth], part_of(place)) for place in places if len(place) > depth + 1}
    listed = _listed(files, places, depth, len({name for name, _ in labels.values()}) > 1)
    # A list that only repeats the folders may give numbers where they give names.
    pairs = {(labels[place][0], name) for place, (name, _) in listed.items() if place in labels}
    folders_agree = listed.keys() <= labels.keys() and 1 < len(pairs) == len(dict(pairs)) == len({b for _, b in pairs})
    if listed:
        own = {
            p: (labels[p][0] if folders_agree else name, _part(part) or part_of(p))
            for p, (name, part) in listed.items()
        }
        labels = labels | own if folders_agree else own
    # A class of the test part that training lacks is there to be recognised without photos.
    train, test = ({name_key(name) for name, part in labels.values() if part == p} for p in ("train", "test"))
    unseen = {place for place, (name, part) in labels.items() if part == "val" and name_key(name) in test - train}
    kept = [place for place in places if place in labels and labels[place][1] and place not in unseen]
    if not kept:
        found = f"only {some(map('/'.join, places or files), 3)}" if files else "no files"
        raise InputError(
            f"{path} has no folders of photos, but {found}. Put each class's photos in a folder of its name, "
            "or list each photo and its class in labels.csv."
        )
    others = [place for place in sorted(files.keys() - set(places)) if not place[-1].lower().endswith(_TABLES)]
    left_out = {
        "as not photos": others,
        "with no label" if listed else "in no class's folder": sorted(set(places) - set(kept) - unseen),
        "since their classes are tested as new": sorted(unseen),
    }
    notes = [f"left out, {why}: {some(map('/'.join, which))}" for why, which in left_out.items() if which]
    barren, filled = collections.defaultdict(list), {place[: depth + 1] for place in places}
    for place in others:
        if len(place) > depth + 1 and place[: depth + 1] not in filled:
            barren[place[depth]].append(place[-1])
    classes, tested = [labels[place][0] for place in kept], [labels[place][1] == "test" for place in kept]
    return Collection([files[place] for place in kept], classes, tested, notes, dict(barren))


def _part(name: str) -> str | None:
    """Which of "train", "val" and "test" a name stands for."""
    match = _PART.fullmatch(name_key(name))
    return match and match[match.lastindex or 0]


def _is_parted(places: Sequence[Place]) -> bool:
    """Whether the top folders are parts. A folder "train" may also be a class, beside "bus" and "car"."""
    parts = {folder: _part(folder) for folder in {place[0] for place in places}}
    nested = {parts[place[0]] for place in places if len(place) > 2}
    return "train" in parts.values() and (None not in parts.values() or len(nested - {None}) > 1)


def _top(places: Sequence[Place], names: Sequence[str]) -> int:
    """How many folders wrap the whole collection, as one does in most zips."""
    depth = 0
    while len(folders := {place[depth] for place in places}) == 1 and any(len(place) > depth + 2 for place in places):
        if find_class(list(folders), names) != [None]:
            break
        depth += 1
    return depth


def _listed(files: Files, places: Sequence[Place], depth: int, optional: bool) -> dict[Place, tuple[str, str]]:
    """What the lists of labels say. Where folders give classes too, a list of something else is passed over."""
    labels: dict[Place, tuple[str, str]] = {}
    for place, file in files.items():
        if len(place) <= depth + 2 - optional and LIST_NAME.fullmatch(place[-1]):
            part = _part(re.split(r"[._ -]", place[-1])[0]) or ""
            own = [photo for photo in places if part and part in map(_part, photo[:-1])]
            try:
                found = read_labels(file, place[:-1], own or places)
            except InputError:
                if not optional or place[-1].lower().startswith("label"):
                    raise
                continue
            labels |= {photo: (name, split or part) for photo, (name, split) in found.items()}
    return labels
