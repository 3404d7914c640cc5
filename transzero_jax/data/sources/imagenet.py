"""ImageNet's 1,000 training classes, and the classes within two hops of them in WordNet."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from transzero_jax.data.photos import photos_in
from transzero_jax.data.sources import register_source
from transzero_jax.data.tables.table import ClassTable
from transzero_jax.data.task import NO_PHOTOS, Split, Task
from transzero_jax.errors import InputError, some
from transzero_jax.files import read_json
from transzero_jax.parallel.threads import THREADS, prefetch


@register_source("ImageNet")
def read_imagenet(data: Any) -> Task:
    """`data.root` holds imagenet-testsets.json, a folder for each WordNet id, and words.txt, which names them."""
    root, need_names = Path(data.root).expanduser(), not data.class_vectors.lower().endswith(".npy")
    lists, words = root / "imagenet-testsets.json", root / "words.txt"
    if not lists.is_file():
        raise InputError(f"{lists} is missing. Point data.root at ImageNet's class folders, and put that file there.")
    content = read_json(lists)
    if not (isinstance(content, dict) and {"train", "2-hops"} <= content.keys()):
        raise InputError(f"{lists} lacks the list 'train' or '2-hops'. Give DGP's file of that name.")
    ids, seen = content["train"] + content["2-hops"], len(content["train"])
    if len(set(ids)) < len(ids):
        raise InputError(f"{lists} lists a class twice. List each once, in 'train' or in '2-hops'.")
    lines = words.read_text("utf-8-sig", "replace").splitlines() if words.is_file() else []
    names = {number: name.split(",")[0].strip() for number, _, name in (line.partition("\t") for line in lines)}
    if need_names and (nameless := [number for number in ids if not names.get(number)]):
        raise InputError(
            f"{words} does not name {some(nameless)}. Put ImageNet's words.txt there, "
            "or give data.class_vectors as a .npy file."
        )

    groups = list(prefetch(lambda number: photos_in(root / number) if (root / number).is_dir() else [], ids, THREADS))
    empty = [[ids[i] for i in part if not groups[i]] for part in (range(seen), range(seen, len(ids)))]
    if empty[0] or len(empty[1]) == len(ids) - seen:
        raise InputError(f"{root} has no photos of {some(empty[0] or empty[1])}. Unpack each class in {root}/<id>/.")
    if empty[1]:
        logging.getLogger(__name__).warning("%s has no photos of %s, so scores leave those out.", root, some(empty[1]))
    labels = np.repeat(np.arange(len(ids)), list(map(len, groups)))
    split = Split(np.flatnonzero(labels < seen), NO_PHOTOS, np.flatnonzero(labels >= seen), np.arange(len(ids)))
    table = ClassTable.of_names([f"{names[number]} ({number})" if number in names else number for number in ids])
    return Task("ImageNet 2-hops", [photo for group in groups for photo in group], labels, table, split)
