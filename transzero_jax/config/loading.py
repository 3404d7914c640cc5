"""A config from `FILE:variants` and overrides."""

import ast
import re
import runpy
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transzero_jax.config.checks import refusal
from transzero_jax.config.defaults import as_config, complete, switch
from transzero_jax.config.settings import CORE, used
from transzero_jax.errors import InputError, cause, suggest

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_PACKAGE = Path(__file__).parents[1]
_SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def load_config(spec: str, overrides: Mapping[str, Any] | None = None) -> "ConfigDict":
    """Reads a config. An override that its method does not read is refused.

    Args:
        spec: a file or the name of a shipped one, then any variants: "configs/cub.py:best", "cub:best".
        overrides: values by dotted key, as in {"train.epochs": 20}.
    """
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


def override(config: "ConfigDict", overrides: Mapping[str, Any], optional: Collection[str] = ()) -> "ConfigDict":
    """A config with dotted keys set. Those that are `optional` are passed over if its method does not read them."""
    flat = complete(config)
    flat = switch(flat, str(overrides["model.kind"])) if "model.kind" in overrides else flat
    changed = flat | {key: parse(key, value, flat[key]) for key, value in overrides.items() if key in flat}
    if (generator := changed["generator.kind"]) not in (generators := CORE["generator.kind"].choices):
        raise InputError(f"generator.kind cannot be {generator!r}. {suggest(generator, generators)}")
    read = used(changed)
    for key in overrides:
        if key not in read and key not in optional:
            raise refusal(key, changed)
    return as_config(flat | read)


def parse(key: str, value: Any, current: Any) -> Any:
    """Text is read as the type that the key has."""
    kind = type(current)
    try:
        if kind in (tuple, list):
            return kind(ast.literal_eval(str(value)))
        return _BOOLEANS[str(value).lower()] if kind is bool else kind(str(value))
    except (KeyError, ValueError, TypeError, SyntaxError) as error:
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}.get(kind, f"a {kind.__name__}")
        raise InputError(f"{key} cannot be {value!r}. Give {wanted}.") from error
