"""A sweep's file, as trials. docs/sweeps.md describes its names."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transzero_jax.config.checks import check
from transzero_jax.config.loading import load_config, run_file
from transzero_jax.errors import InputError
from transzero_jax.training.run_folder import RunFolder
from transzero_jax.training.trial import Trial


@dataclasses.dataclass(frozen=True)
class Plan:
    """Under each label, a trial for each seed, and any `published` figures in the order of `columns`."""

    trials: dict[str, list[Trial]]
    columns: tuple[str, ...]
    published: dict[str, tuple[float | None, ...]]


def read_plan(path: Path, folder: str, config: str | None, overrides: Mapping[str, Any]) -> Plan:
    """Every trial's config is checked here, before any is run."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a Python file that defines TRIALS.")
    names, mend = run_file(path, dict), "Make it a list of dicts of settings, or a dict of them by label."
    given = names.get("TRIALS") or []
    listed = list(given.values() if isinstance(given, Mapping) else given if hasattr(given, "__iter__") else [])
    if not listed or not all(isinstance(settings, Mapping) for settings in listed):
        raise InputError(f"{path} has no TRIALS that can be run. {mend}")
    if not (spec := config or names.get("CONFIG")):
        raise InputError(f"{path} has no CONFIG. Add one, such as 'cub:best', or give --config.")

    seeds, trials, taken = names.get("SEEDS"), dict[str, list[Trial]](), dict[str, str]()
    seeds = (
        [None] if "seed" in overrides or seeds is None else dict.fromkeys([seeds] if isinstance(seeds, int) else seeds)
    )
    for label, settings in zip(
        map(str, given if isinstance(given, Mapping) else map(_label, listed)), listed, strict=True
    ):
        settings, slug = dict(settings), re.sub(r"[^\w.=+-]+", "_", label).strip("._")[:200]
        if slug.lower() in taken:
            raise InputError(
                f"{path}: the trials {taken[slug.lower()]!r} and {label!r} would share a folder. Rename one."
            )
        taken[slug.lower()], variants = label, settings.pop("variants", "")
        try:
            whole = f"{spec}{',' if re.search(r':[^/]*$', spec) else ':'}{variants}" if variants else spec
            configs = [
                load_config(whole, {**overrides, **({} if s is None else {"seed": s}), **settings}) for s in seeds
            ]
            for each in configs:
                check(each)
                each.name = f"{slug}-seed{each.seed}"
        except InputError as error:
            raise InputError(f"{path}, trial {label!r}: {error}") from error
        trials[label] = [
            Trial(each, RunFolder(f"{folder}/{each.name}")) for each in {c.name: c for c in configs}.values()
        ]
    published = names.get("PUBLISHED", {}).get(configs[0].data.source, {})
    return Plan(trials, tuple(names.get("COLUMNS", ("acc", "U", "S", "H"))), published)


def _label(settings: Mapping[str, Any]) -> str:
    return " ".join(str(value) if key == "variants" else f"{key}={value}" for key, value in settings.items()) or "base"
