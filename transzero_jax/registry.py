"""The methods, backbones and data sources that a config can name."""

import functools
import importlib
import importlib.metadata
from collections.abc import Callable
from typing import Any

from transzero_jax.errors import InputError, suggest


class Registry:
    """Things of one `kind`, by name. Importing `package` registers ours, and entry points register other people's."""

    def __init__(self, kind: str, package: str) -> None:
        self.kind, self.package = kind, package
        self._entries: dict[str, Any] = {}

    def register[T](self, name: str) -> Callable[[T], T]:
        """A decorator that files its object under `name`. A file or cell may be run again, but ours stay ours."""

        def add(entry: T) -> T:
            if not _is_ours(entry) and _is_ours(self._ours().get(name)):
                raise InputError(f"{name!r} is a built-in {self.kind}. Register yours under another name.")
            self._entries[name] = entry
            return entry

        return add

    def _ours(self) -> dict[str, Any]:
        importlib.import_module(self.package)
        return self._entries

    def all(self) -> dict[str, Any]:
        _load_entry_points()
        return dict(self._ours())

    def get(self, name: str) -> Any:
        """What is registered as `name`, or None."""
        return self._ours().get(name) or self.all().get(name)

    def __getitem__(self, name: str) -> Any:
        if (entry := self.get(name)) is None:
            raise InputError(
                f"There is no {self.kind} {name!r}. {suggest(name, self.all())} "
                "For one of your own, give its file with --import, or import it in Python."
            )
        return entry


def _is_ours(entry: Any) -> bool:
    return getattr(entry, "__module__", "").startswith(f"{__package__}.")


@functools.cache
def _load_entry_points() -> None:
    for entry_point in importlib.metadata.entry_points(group="transzero_jax"):
        entry_point.load()


methods = Registry("method", "transzero_jax.methods")
backbones = Registry("backbone", "transzero_jax.backbones")
sources = Registry("data source", "transzero_jax.data.sources")
