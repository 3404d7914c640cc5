"""The exceptions that callers are meant to catch, and the wording of their messages."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """Input that cannot be used. The message is one line that names the cause and the fix."""


def cause(error: object, limit: int = 200) -> str:
    """Another library's message, as part of one line."""
    return " ".join(str(error).split())[:limit]


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or else lists them."""
    options = sorted(choices)
    if close := difflib.get_close_matches(wrong, options, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {some(options, 20)}."


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, and a count of the rest."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def all_of(errors: Sequence[InputError], things: str, limit: int = 20) -> InputError:
    """One error for several `things`: their count, and the first few messages."""
    if len(errors) == 1:
        return errors[0]
    first = f", of which these are the first {limit}" if len(errors) > limit else ""
    return InputError(f"{len(errors):,} {things} cannot be used{first}. {' '.join(map(str, errors[:limit]))}")


class Preempted(Exception):
    """A run has saved and stopped because of a SIGTERM. The same call goes on with it."""


def printable(text: str) -> str:
    """One line, with no codes that a terminal would act on."""
    return "".join(char if char.isprintable() else " " for char in text)
