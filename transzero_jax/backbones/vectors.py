"""Names as vectors: from a text encoder, a GloVe or word2vec text file, or a `.npy`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from transzero_jax.backbones import text
from transzero_jax.data.tables.names import name_key, without_number
from transzero_jax.errors import InputError, some

# AWA2 runs these words together, or misspells them.
_RESPELLED = {
    "toughskin": "tough skin",
    "longleg": "long leg",
    "longneck": "long neck",
    "chewteeth": "chew teeth",
    "meatteeth": "meat teeth",
    "buckteeth": "buck teeth",
    "strainteeth": "strain teeth",
    "newworld": "new world",
    "oldworld": "old world",
    "nestspot": "nest spot",
    "quadrapedal": "quadrupedal",
    "flys": "flies",
}


def unit(x: Any) -> Any:
    """Rows of unit length, of NumPy's arrays or JAX's. A zero row stays zero."""
    return x / ((x * x).sum(-1, keepdims=True) + 1e-20) ** 0.5


def clean_name(name: str) -> str:
    """`has_bill_shape::curved_(up_or_down)` becomes "bill shape curved"."""
    bare = re.sub(r"^has_|\(.*?\)" if "::" in name else r"^has_", "", name.lower())
    return " ".join(_RESPELLED.get(word, word) for word in re.findall(r"[^\s_:/()]+", bare)) or name


def clean_class_name(name: str) -> str:
    """`001.Black_footed_Albatross` becomes "black footed albatross"; a WordNet id in brackets goes too."""
    return re.sub(r" \(n\d{8}\)$", "", without_number(name_key(name.replace("+", " "))))


def is_npy(source: str) -> bool:
    return source.lower().endswith(".npy")


def is_file_of_vectors(source: str) -> bool:
    """Or else it is a text encoder."""
    return Path(source).expanduser().is_file() or source.lower().endswith((".npy", ".txt", ".vec"))


def name_vectors(source: str, names: Sequence[str], kind: str = "attribute") -> Float[np.ndarray, "A V"]:
    """One vector for each "attribute" or "class" name. `source` is a file, or a text encoder's hub name or folder."""
    path, texts = Path(source).expanduser(), list(map(clean_class_name if kind == "class" else clean_name, names))
    if not is_file_of_vectors(source):
        return text.encode(source, texts)
    if not path.is_file():
        raise InputError(f"{path} does not exist. Correct data.{kind}_vectors.")
    vectors = _read_npy(path) if is_npy(source) else _sum_words(path, texts)
    if vectors.ndim != 2 or len(vectors) != len(names) or not np.isfinite(vectors).all():
        raise InputError(
            f"{path} has shape {vectors.shape}, but must hold a row of finite numbers for each of the "
            f"{len(names)} {kind} names. Give the file that belongs to them."
        )
    return vectors


def _read_npy(path: Path) -> np.ndarray:
    try:
        return np.load(path, allow_pickle=False).astype(np.float32)
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not an array of numbers. Save it with numpy.save.") from error


def _sum_words(path: Path, texts: list[str]) -> Float[np.ndarray, "A V"]:
    """Sums each text's word vectors. Words that the file lacks are passed over."""
    words = [re.findall(r"[^\W_]+", phrase) for phrase in texts]
    wanted, found = {word for phrase in words for word in phrase}, dict[str, np.ndarray]()
    fix = "Give a GloVe or word2vec text file, a .npy file or a text encoder."
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            word, *rest = line.split(maxsplit=1) or [""]
            key = word.lower()
            if key not in wanted or not rest or (key in found and word != key):
                continue
            fields = rest[0].split()
            if number == 1 and word.isdigit() and len(fields) == 1:  # word2vec's header
                continue
            try:
                found[key] = np.array(fields, np.float32)
            except ValueError:  # some GloVe entries are phrases, such as "at name@domain.com"
                continue
    if len({len(vector) for vector in found.values()}) > 1:
        raise InputError(f"{path} has vectors of different lengths. {fix}")
    if unknown := [text for text, phrase in zip(texts, words, strict=True) if not found.keys() & phrase]:
        raise InputError(f"{path} has no word of these names: {some(unknown)}. {fix}")
    return np.stack([np.sum([found[word] for word in phrase if word in found], 0) for phrase in words])
