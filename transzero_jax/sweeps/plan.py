"""A sweep's file, as trials. docs/sweeps.md describes its names."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transzero_jax.config.checks import check, refusal
from transzero_jax.config.defaults import complete
from transzero_jax.config.loading import load_config, override, run_file
from transzero_jax.config.settings import Flat, used
from transzero_jax.errors import InputError
from transzero_jax.runs.folder import RunFolder
from transzero_jax.training.stage import Trial


@dataclasses.dataclass(frozen=True)
class Plan:
    """Under each label, a trial for each seed, and any `published` figures in the order of `columns`."""

    trials: dict[str, list[Trial]]
    columns: tuple[str, ...]
    published: dict[str, tuple[float | None, ...]]


def read_plan(path: Path, folder: Any, config: str | None, overrides: Mapping[str, Any]) -> Plan:
    """Every trial's config is checked here, before any is run."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a Python file that defines TRIALS.")
    names, fix = run_file(path, dict), "Make it a list of dicts of settings, or a dict of them by label."
    given = names.get("TRIALS") or []
    listed = list(given.values() if isinstance(given, Mapping) else given if hasattr(given, "__iter__") else [])
    if not listed or not all(isinstance(settings, Mapping) for settings in listed):
        raise InputError(f"{path} has no TRIALS that can be run. {fix}")
    if not (spec := config or names.get("CONFIG")):
        raise InputError(f"{path} has no CONFIG. Add one, such as 'cub:best', or give --config.")

    seeds = names.get("SEEDS")
    if "seed" in overrides or seeds is None:
        seeded: list[Flat] = [{}]
    else:
        seeded = [{"seed": seed} for seed in ([seeds] if isinstance(seeds, int) else seeds)]
    flats, taken = dict[str, list[Flat]](), dict[str, str]()
    for label, own in zip(map(str, given if isinstance(given, Mapping) else map(_label, listed)), listed, strict=True):
        slug = re.sub(r"[^\w.=+-]+", "_", label).strip("._")[:200]
        if slug.lower() in taken:
            raise InputError(
                f"{path}: the trials {taken[slug.lower()]!r} and {label!r} would share a folder. Rename one."
            )
        taken[slug.lower()] = label
        try:
            by_seed = {(flat := _settings(spec, overrides, seed | dict(own)))["seed"]: flat for seed in seeded}
        except InputError as error:
            raise InputError(f"{path}, trial {label!r}: {error}") from error
        flats[label] = [flat | {"name": f"{slug}-seed{seed}"} for seed, flat in by_seed.items()]
    for key in overrides.keys() - {key for first, *_ in flats.values() for key in used(first)}:
        raise refusal(key, flat)
    trials = {label: [Trial(x, RunFolder(folder / x["name"])) for x in own] for label, own in flats.items()}
    published = names.get("PUBLISHED", {}).get(flat["data.source"], {})
    return Plan(trials, tuple(names.get("COLUMNS", ("acc", "U", "S", "H"))), published)


def _settings(spec: str, shared: Mapping[str, Any], own: Flat) -> Flat:
    """A trial's method must read its `own` settings. Of the `shared` ones, it takes those that it reads."""
    if variants := own.pop("variants", ""):
        spec += ("," if re.search(r":[^/]*$", spec) else ":") + variants
    return check(complete(override(load_config(spec), {**shared, **own}, optional=shared.keys() - own)))


def _label(settings: Mapping[str, Any]) -> str:
    return " ".join(str(value) if key == "variants" else f"{key}={value}" for key, value in settings.items()) or "base"
