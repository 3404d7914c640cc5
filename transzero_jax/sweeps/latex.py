"""A table as LaTeX that needs no package."""

from collections.abc import Sequence

from transzero_jax.errors import printable

MARK = "% Written by transzero sweep, which replaces this file."
_ESCAPES = str.maketrans(
    {char: rf"\{char}" for char in "#$%&{}"}
    | {char: f"{{{char}}}" for char in "[]*-`"}  # which could be an argument of \\, or make a ligature
    | {char: rf"\texttt{{\char{ord(char)}}}" for char in '\\^_~<>|"'}  # which the default font lacks
    | {"±": r"$\pm$"}
)


def escape(text: str) -> str:
    """Text that prints as it is, whatever commands it holds."""
    return printable(text).translate(_ESCAPES)


def table(lines: Sequence[Sequence[str]], caption: str) -> str:
    """A floating table of plain text. The first of `lines` is the heading, and the first column has the labels."""
    heading, *body = (" & ".join(map(escape, line)) + r" \\" for line in lines)
    tabular = [rf"\begin{{tabular}}{{l{'c' * (len(lines[0]) - 1)}}}", r"\hline", heading, r"\hline", *body, r"\hline"]
    start = [MARK, r"\begin{table}", r"\centering\small", rf"\caption{{{escape(caption)}}}"]
    return "\n".join([*start, *tabular, r"\end{tabular}", r"\end{table}", ""])
