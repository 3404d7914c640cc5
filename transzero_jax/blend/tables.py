"""Between a class table and a blend: what the sources read of it, and advice in its own words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from transzero_jax.backbones import Backbone
from transzero_jax.backbones.vectors import clean_class_name, clean_name, unit
from transzero_jax.blend.blend import Blend
from transzero_jax.blend.names import NONSENSE, is_code, prompts
from transzero_jax.blend.sources import Classes, Views
from transzero_jax.data.tables import ClassTable
from transzero_jax.pipeline.texts import text_vectors

Text = tuple[str, ...]  # wordings of one thing, or none


def read_texts(language: Backbone | None, *groups: Sequence[Text]) -> list[np.ndarray]:
    """Each group's unit vectors, from one pass of the text tower. Without one they have no width."""
    if not language:
        return [np.zeros((len(group), 0), np.float32) for group in groups]
    wordings = ["", *(wording for group in groups for text in group for wording in text)]
    vectors = dict(zip(wordings, text_vectors(language, wordings), strict=True))
    sums = ([sum((vectors[wording] for wording in text), vectors[""]) for text in group] for group in groups)
    return [unit(np.array(group, np.float32).reshape(-1, len(vectors[""]))) for group in sums]


def class_texts(table: ClassTable, names: bool) -> tuple[list[Text], list[Text]]:
    """What is asked for each class's name and its description: nothing, without `names`."""
    if not names:
        return [()] * len(table.names), [()] * len(table.names)
    return [prompts(clean_class_name(name)) for name in table.names], [(text,) for text in table.descriptions]


def fixed_texts(table: ClassTable, names: bool) -> tuple[list[Text], list[Text]]:
    """The attributes' names, and the nonsense that class names are judged against."""
    words: list[Text] = [] if table.space else [(clean_name(name),) for name in table.attributes]
    return words, [prompts(name) if names else () for name in NONSENSE]


def described(table: ClassTable, names: np.ndarray, descriptions: np.ndarray, like: Views) -> Classes:
    coded = is_code([clean_class_name(name) for name in table.names])
    return Classes.described(table.matrix.astype(np.float32), table.known, names, descriptions, coded, like=like)


def column_reliability(blend: Blend, table: ClassTable) -> dict[str, float]:
    """For each column, the reliability of the attribute of it that the model sees best."""
    found: dict[str, float] = {}
    for origin, reliability in zip(
        table.origins, blend.traits.reliability.tolist() if blend.traits else (), strict=False
    ):
        found[origin.column] = max(found.get(origin.column, 0), reliability)
    return found


def telling_columns(blend: Blend, table: ClassTable, a: int, b: int) -> dict[str, Any]:
    """The visible columns in which two classes differ most, and those that are still blank for either."""
    if not (traits := blend.traits):
        return {"columns": [], "blank": []}
    known, spread = table.known[[a, b]].all(0), blend.scorer.solved.attributes.std(0).clip(1e-6)
    apart = np.abs(table.matrix[a] - table.matrix[b]) / spread

    def best(worth: np.ndarray) -> list[str]:
        order = [i for i in np.argsort(-worth, kind="stable") if worth[i] > 0 and traits.visible[i]]
        return list(dict.fromkeys(origins[i].column for i in order))[:3]

    origins = table.origins
    return {
        "columns": best(traits.reliability * apart * (apart > 0.5) * known),
        "blank": best(traits.reliability * ~known),
    }
