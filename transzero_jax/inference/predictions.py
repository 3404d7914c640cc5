"""What a classifier says of photos, and its forms as text, JSON, CSV and HTML."""

import csv
import dataclasses
import html
import json
from collections.abc import Iterable, Sequence
from typing import IO, Any, NamedTuple

from transzero_jax.errors import printable

NONE_OF_THESE = "none of these classes; nearest:"


class Guess(NamedTuple):
    label: str
    probability: float


@dataclasses.dataclass(frozen=True)
class Prediction:
    """`top` is the likeliest classes, best first. An unreadable photo has none, and an `error`.

    `fits` is False for a photo that shows none of the classes, and None if the model cannot tell.
    """

    image: str
    top: tuple[Guess, ...] = ()
    error: str | None = None
    fits: bool | None = None

    @property
    def label(self) -> str | None:
        return self.top[0].label if self.top else None

    def to_json(self) -> str:
        top = [guess._asdict() for guess in self.top]
        return json.dumps({"image": self.image, "label": self.label, "top": top, "fits": self.fits})

    def cells(self) -> list[str]:
        """What a person is shown."""
        guesses = [f"{label} {probability:.0%}" for label, probability in self.top]
        if self.fits is False:  # its probabilities would mislead
            guesses = [f"{NONE_OF_THESE} {self.label}"]
        return [self.image, *([self.error] if self.error else guesses)]

    def __str__(self) -> str:
        return printable("  ".join(self.cells()))


class Predictions(list[Prediction]):
    """One prediction for each photo, in the order given."""

    def __str__(self) -> str:
        return "\n".join(map(str, self))

    def _repr_html_(self) -> str:
        def row(p: Prediction) -> str:
            cells = (f'<td style="text-align: left">{html.escape(cell)}</td>' for cell in p.cells())
            return f"<tr>{''.join(cells)}</tr>"

        rest = f"<p>and {len(self) - 50} more</p>" if len(self) > 50 else ""
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(map(row, self[:50]))}</table>{rest}'


def write_csv(file: IO[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    csv.writer(file, lineterminator="\n").writerows([inert(cell) for cell in row] for row in rows)
