"""Matching names as people vary them."""

import re
import unicodedata
from collections.abc import Sequence

from transzero_jax.data.tables.cells import split_unit


def name_key(name: str) -> str:
    """A name without its letter case, its Unicode form, and the choice of spaces or underscores."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def without_number(key: str) -> str:
    """A name without the serial number before it, as in "001.albatross"."""
    return re.sub(r"^\d+\. ?(?=\D)", "", key)


def loose_key(name: str) -> str:
    """A name's letters and digits, without accents, punctuation or a serial number."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", without_number(name_key(name))))
    return re.sub(r"[\s+\-–.,'’()]", "", bare)


def heading_key(heading: str) -> str:
    """A heading as lower-case words: `speciesID`, `Species.ID` and `species_id` all give "species id"."""
    return " ".join(re.findall(r"[^\W_]+|#", name_key(re.sub("(?<=[a-z])(?=[A-Z])", " ", heading))))


def find_class(names: Sequence[str], among: Sequence[str]) -> list[int | None]:
    """Where each of `names` is in `among`, or None.

    One side may have a serial number, as in "001.Albatross". Failing that, punctuation and accents may differ,
    as in "grizzly+bear", if just one name on each side then matches.
    """
    keys = [name_key(name) for name in among]
    exact, unnumbered = {key: i for i, key in enumerate(keys)}, _unique(list(map(without_number, keys)))
    found = [exact.get(key, exact.get(without_number(key), unnumbered.get(key))) for key in map(name_key, names)]
    if None in found:
        loose, taken = _unique(list(map(loose_key, among))), set(found)  # which holds None
        for key, i in _unique(list(map(loose_key, names))).items():
            if found[i] is None and loose.get(key) not in taken:
                found[i] = loose[key]
    return found


def _unique(keys: Sequence[str]) -> dict[str, int]:
    """The position of each key that occurs once."""
    places: dict[str, int] = {}
    for i, key in enumerate(keys):
        places[key] = -1 if key in places else i
    return {key: i for key, i in places.items() if i >= 0}


def find_heading(headings: Sequence[str], among: Sequence[str]) -> list[int | None]:
    """Where each of `headings` is in `among`, or None. Failing an exact match, units and groups may differ."""
    found = find_class(headings, among)
    for shorten in (lambda name: split_unit(name)[0], lambda name: name.rpartition(": ")[2]):
        if None in found:
            ours, theirs = (_unique([loose_key(shorten(name)) for name in side]) for side in (headings, among))
            taken = {None, *found}
            for key, i in ours.items():
                if found[i] is None and (j := theirs.get(key)) not in taken:
                    grouped = ": " in headings[i] and ": " in among[j or 0] and ": " not in shorten(headings[i])
                    found[i] = None if grouped else j  # "wing: red" is not "tail: red"
    return found
