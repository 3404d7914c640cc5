"""A sweep's tables and plot, from whichever trials have finished."""

import dataclasses
import html
import io
from typing import Any

import numpy as np

from transzero_jax import files
from transzero_jax.config.settings import flatten
from transzero_jax.errors import printable
from transzero_jax.evaluation.results import Results
from transzero_jax.inference.predictions import write_csv
from transzero_jax.sweeps import latex
from transzero_jax.sweeps.plan import Plan

RANKED_BY = "validation.AUSUC"
# What tells each of a sweep's own files from another of that name.
_MARKS = {
    "summary.csv": b"\xef\xbb\xbftrial,seeds,",
    "summary.png": b"Software\0Matplotlib",
    "summary.tex": latex.MARK.encode(),
}
_PROTOCOLS = {
    "validate": "Epochs and calibration were chosen on validation classes, and the test photos were scored once.",
    "fixed": "Epochs and calibration were fixed beforehand.",
    "paper": "Epochs and calibration were fixed beforehand; a best_test_epoch is chosen on test labels, so optimistic.",
}


@dataclasses.dataclass(frozen=True)
class Summary:
    """A row has "trial", "seeds", "about", and for each column its mean, "<column> std" and "<column> published"."""

    rows: list[dict[str, Any]]
    columns: tuple[str, ...]
    errors: list[str]

    def cells(self) -> list[list[str]]:
        """The table as text, under its heading."""

        def cell(row: dict[str, Any], column: str) -> str:
            mean, spread, quoted = (row[column + suffix] for suffix in ("", " std", " published"))
            parts = {"{:.1f}": mean, "± {:.1f}": spread, "[{:.1f}]": quoted}
            return " ".join(form.format(value) for form, value in parts.items() if value is not None) or "-"

        body = ([printable(row["trial"]), row["seeds"], *(cell(row, c) for c in self.columns)] for row in self.rows)
        return [["trial", "seeds", *self.columns], *body]

    def notes(self) -> list[str]:
        """What the figures are, and what they were measured on. Where trials differ in that, they are named."""
        notes, trials = ["Mean ± standard deviation over seeds."], dict[str, list[str]]()
        if any(row[f"{column} published"] is not None for row in self.rows for column in self.columns):
            notes.append("[Quoted from the paper, on its own data and backbone, at its best test epoch.]")
        for row in (row for row in self.rows if row["about"]):
            trials.setdefault(row["about"], []).append(printable(row["trial"]))
        return notes + [f"{', '.join(own)}: {about}" if len(trials) > 1 else about for about, own in trials.items()]

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.cells(), strict=True)]
        lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in self.cells()]
        order = "Trials are ranked by validation." if RANKED_BY in self.columns else "Trials are in the file's order."
        return "\n".join([*lines, order, *self.notes()])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


def check_folder(folder: Any) -> None:
    """Refuses a folder where the summary would replace someone's file. A sweep's files are never without its csv."""
    own = (folder / "summary.csv").exists()
    for name, mark in _MARKS.items():
        files.keep_foreign(folder / name, mark if own else b"\0no mark\0", "Move it, or give another --workdir.")


def summarise(plan: Plan, folder: Any) -> Summary:
    """Writes summary.csv, .png and .tex. Test scores are shown, but only validation ranks."""
    finished = {
        label: [trial.run.results() for trial in trials if not trial.error and trial.run.is_finished()]
        for label, trials in plan.trials.items()
    }
    validated = any("validation" in result for results in finished.values() for result in results)
    columns, rows = (RANKED_BY,) * validated + plan.columns, list[dict[str, Any]]()
    for label, results in finished.items():
        row: dict[str, Any] = {"trial": label, "seeds": f"{len(results)} of {len(plan.trials[label])}"}
        published = dict(zip(plan.columns, plan.published.get(label, ()), strict=False))
        for column in columns:
            values = [value for result in results if (value := flatten(result).get(column)) is not None]
            row[column] = float(np.mean(values)) if values else None
            row[f"{column} std"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
            row[f"{column} published"] = published.get(column)
        rows.append(row | {"about": _about(results[0]) if results else ""})
    ranked = sorted(rows, key=lambda row: -(row.get(RANKED_BY) or 0))

    if any(finished.values()):
        from transzero_jax.report.figures import sweep_figure

        write_csv(table := io.StringIO(), [list(rows[0]), *(list(row.values()) for row in ranked)])
        sweep_figure(rows, columns).savefig(plot := io.BytesIO(), format="png")
        files.write_bytes(folder / "summary.csv", table.getvalue().encode("utf-8-sig"))
        files.write_bytes(folder / "summary.png", plot.getvalue())
        paper = Summary(rows, plan.columns, [])  # in the file's order, and with only its columns
        files.write_bytes(folder / "summary.tex", latex.table(paper.cells(), " ".join(paper.notes())).encode())
    failed = [trial for trials in plan.trials.values() for trial in trials if trial.error]
    return Summary(ranked, columns, [f"{trial.method.config.name}: {trial.error}" for trial in failed])


def _about(result: dict[str, Any]) -> str:
    """A result's data, backbone and protocol. Its method is the trial's label's to tell."""
    about = Results(result | {"method": None}).describe()[0]
    if result["scored_on"] == "validation":
        return f"{about} These are validation estimates, not test scores."
    return f"{about} {_PROTOCOLS[result['protocol']]}" + (" Transductive." if result.get("transductive") else "")
