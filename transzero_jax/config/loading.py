"""A config from `FILE:variants` and overrides."""

import re
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from transzero_jax.config.defaults import flatten
from transzero_jax.errors import InputError, cause, suggest

_PACKAGE = Path(__file__).parents[1]
_SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def load_config(spec: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """`spec` is a file or the name of a shipped one, then any variants: "configs/cub.py:best", "cub:best"."""
    name, *variants = re.split(r":(?![\\/])", spec, maxsplit=1)
    shipped = {path.stem: path for path in _SHIPPED.glob("*.py")}
    bare = name.removeprefix("configs/").removesuffix(".py").lower()
    path = Path(name) if Path(name).is_file() else shipped.get(bare)
    if path is None:
        raise InputError(f"{name} is neither a config file nor a shipped config. {suggest(bare, shipped)}")
    config = run_file(path, lambda names: names["get_config"](*variants))
    config.name = path.stem + "".join(f"-{v.strip()}" for v in "".join(variants).split(",") if v.strip())
    return override(config, overrides or {})


def run_file(path: Path, use: Callable[[dict[str, Any]], Any]) -> Any:
    """`use` of the names that a user's Python file defines."""
    try:
        return use(runpy.run_path(str(path)))
    except InputError:
        raise
    except Exception as error:  # the file is the user's own code
        raise InputError(f"{path} failed ({type(error).__name__}: {cause(error, 400)}). Correct the file.") from error


def override(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """Sets dotted keys. Text is read as the type that the key has."""
    current = flatten(config.to_dict())
    for key, value in overrides.items():
        if key not in current:
            raise InputError(f"The config has no key {key!r}. {suggest(key, current)}")
        kind = type(current[key])
        try:
            parsed = _BOOLEANS[str(value).lower()] if kind is bool else kind(str(value))
        except (KeyError, ValueError) as error:
            wanted = {bool: "true or false", int: "a whole number"}.get(kind, "a number")
            raise InputError(f"{key} cannot be {value!r}. Give {wanted}.") from error
        config.update_from_flattened_dict({key: parsed})
    return config
