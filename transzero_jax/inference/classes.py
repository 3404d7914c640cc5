"""Giving a trained model other classes, more classes or more photos. Each function returns the fields that change."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from transzero_jax.blend import Classes, tables
from transzero_jax.data.photos import read_collection
from transzero_jax.data.tables import ClassTable, find_class, read_table
from transzero_jax.errors import InputError, some
from transzero_jax.files import PathLike
from transzero_jax.methods.stored import uses_names
from transzero_jax.pipeline import loaders
from transzero_jax.pipeline.cache import FeatureCache
from transzero_jax.pipeline.class_vectors import extend

log = logging.getLogger(__name__)


def replaced(model: Any, source: Any) -> dict[str, Any]:
    """With just the classes of `source`. One that the model knows keeps its photos, and the cells that are left out."""
    old, later = model.table, _read(model, source)
    rows = _recognised(later, old)
    if dropped := len(old.names) - len(set(rows) - {None}):
        log.warning(
            "These classes replace the model's, which drops %d of its %d. To keep them, use `transzero add`.",
            *(dropped, len(old.names)),
        )
    names = tuple(name if row is None else old.names[row] for name, row in zip(later.names, rows, strict=True))
    table = old.merged(dataclasses.replace(later, names=names))
    table = table.take(find_class(names, table.names))
    return _fields(model, table, rows) | {"table": dataclasses.replace(table, names=later.names)}


def added(model: Any, source: Any, photos: PathLike | None) -> dict[str, Any]:
    """With the classes of `source` and of the folder `photos` too, and with those photos."""
    if source is None and photos is None:
        raise InputError("There is nothing to add. Give a table of classes, a folder of photos, or both.")
    if photos is not None and not model.blend:
        raise InputError("This model cannot take more photos. Run `transzero fit` on yours, for one that can.")
    old = model.table
    found = None if photos is None else read_collection(str(photos), old.names)
    table = old if source is None else old.merged(_read(model, source, found.names if found else ()))
    if found:
        table = table.merged(
            extend(table, table.space, found.names) if table.space else ClassTable.of_names(found.names)
        )
        for note in found.notes:
            log.warning("%s: %s.", photos, note)
    if new := table.names[len(old.names) :]:
        log.info("New classes: %s.", some(new))
    fields = _fields(model, table, [*range(len(old.names)), *[None] * len(new)])
    if not found:
        return fields
    rows = dict(zip(found.names, find_class(found.names, table.names), strict=True))
    chosen = [i for i, tested in enumerate(found.tested) if not tested]
    pooled, labels = {}, np.array([rows[found.classes[i]] for i in chosen])
    for view, (backbone, size) in zip(model.blend.views, model.backbones, strict=True):
        load = loaders.cached_loader(FeatureCache([found.photos[i] for i in chosen], backbone, size), regions=False)
        pooled[view] = loaders.gather(lambda x: x.pooled, load, np.arange(len(chosen)), "reading").astype(np.float32)
    log.info("Added %d photo(s) of %d class(es).", len(labels), len(set(labels)))
    return fields | {"blend": fields["blend"].with_classes(fields["blend"].classes.with_photos(pooled, labels))}


def _read(model: Any, source: Any, with_photos: Sequence[str] = ()) -> ClassTable:
    old = model.table
    if old.space:
        return extend(old, old.space, source)
    later = read_table(source, like=old, names_suffice=True)
    if not (later.known.any() or uses_names(old, model.blend)):
        known = find_class(later.names, [*old.names, *with_photos])
        if blank := [repr(name) for name, row in zip(later.names, known, strict=True) if row is None]:
            columns = some(repr(column.heading) for column in old.columns if column.attributes)
            raise InputError(f"The table has none of the model's columns for {some(blank)}. Add some of {columns}.")
    return later


def _recognised(later: ClassTable, old: ClassTable) -> list[int | None]:
    """Each class's row in `old`: that of its name, or else of the one class left over with the same cells."""
    rows = find_class(later.names, old.names)
    free = np.setdiff1d(np.arange(len(old.names)), [row for row in rows if row is not None])
    for i in (i for i, row in enumerate(rows) if row is None and later.known[i].any()):
        same = free[
            np.isclose(old.matrix[free], later.matrix[i], rtol=1e-3, atol=1e-3 * np.abs(old.matrix).max()).all(1)
        ]
        if len(same) == 1:
            rows[i], free = int(same[0]), free[free != same[0]]
    return rows


def _fields(model: Any, table: ClassTable, rows: Sequence[int | None]) -> dict[str, Any]:
    """`rows` says which of the model's classes each of the table's is. Only texts that are new are encoded."""
    model.method.check_classes(model.variables, table)
    kept, old = np.array([row is not None for row in rows]), np.array([row or 0 for row in rows])
    fields = {"table": table, "seen": kept & model.seen[old]}
    if not (blend := model.blend):
        return fields
    before, (names, descriptions) = blend.classes.take(old), tables.class_texts(table, blend.reads_texts)
    same = kept & (np.array(table.descriptions, object) == np.array(model.table.descriptions, object)[old])
    wanted = [() if known else text for known, text in zip([*kept, *same], names + descriptions, strict=True)]
    vectors = np.zeros((2, *before.names.shape), np.float32)
    if any(map(any, wanted)):
        vectors = tables.read_texts(model.backbones[-1][0], wanted)[0].reshape(vectors.shape)
    now = tables.described(table, vectors[0], np.where(same[:, None], before.descriptions, vectors[1]), before.means)
    before = before._replace(attributes=now.attributes, known=now.known, descriptions=now.descriptions)
    classes: Classes = jax.tree.map(lambda was, new: np.where(kept, was.T, new.T).T.copy(), before, now)
    return fields | {"blend": blend.with_classes(classes)}
