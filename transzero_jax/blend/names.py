"""Which class names mean something to the text tower, judged against names that mean nothing."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from transzero_jax.backbones.vectors import unit
from transzero_jax.blend.sources import Classes, Solved

NONSENSE = ("sku 0412", "class 17", "x7", "item 3051", "qzx 88b", "zorblat", "veltrania ombrosa", "type b")


def prompts(name: str) -> tuple[str, ...]:
    """The bare name does better on species, the sentence on scenes, and their mean well on both."""
    return f"a photo of a {name}.", name


def is_code(names: Sequence[str]) -> np.ndarray:
    """Whether each has a digit, or a letter on its own at the end, as "sku 0412" and "type b" do."""
    return np.array([bool(re.search(r"\d|(^| )[a-z]$", name)) for name in names], bool)


def trust(solved: Solved, classes: Classes, nonsense: Float[np.ndarray, "K D"]) -> Float[np.ndarray, " C"]:
    """From 0 to 1, how far each class's name stands out from `nonsense`.

    A name with photos must point towards them. One without must point towards what its attributes lead us to expect,
    or else be nearer to some trained classes than to others, which nonsense hardly is.
    """
    if not classes.names.any() or "language" not in solved.means:
        return np.zeros(len(classes.names), np.float32)
    trained, blank, has_photos = solved.means["language"], nonsense.mean(0), classes.counts > 0
    names, blanks = classes.names - blank, (nonsense - blank) * len(nonsense) / (len(nonsense) - 1)
    looks = classes.means["language"] - solved.centre["language"]
    looks[~has_photos] = solved.expected(classes.take(~has_photos)) @ trained
    pointing = (unit(names) * unit(looks)).sum(1) / ((unit(blanks) @ unit(trained).T).std() + 1e-9)
    own, null = (np.log((x @ trained.T).std(1) + 1e-9) for x in (names, blanks))
    telling = (own - null.mean()) / (null.std() + 0.05)
    standing = np.where(has_photos, pointing, np.maximum(pointing, telling))  # in standard deviations of nonsense
    # A class that has nothing but its name has nothing to lose by it.
    alone = ~has_photos & ~classes.descriptions.any(1) & ~classes.known.any(1)
    return np.where(alone, 1, standing - np.where(classes.coded, 2.5, 0.25)).clip(0, 1).astype(np.float32)
