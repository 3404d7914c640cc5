"""A CSV, TSV or xlsx file as rows of text, and what a cell's text means as a number."""

import csv
import io
import itertools
import math
import re
import zipfile
from pathlib import Path

from transzero_jax.errors import InputError

MAX_BYTES = 100_000_000
MAX_ROWS = 50_000
MAX_COLUMNS = 5_000

Rows = list[list[str]]
_YES = dict.fromkeys(("yes", "y", "true", "ja", "oui", "si", "sí", "wahr", "vrai", "✓", "✔"), 1.0)
_WORDS = _YES | dict.fromkeys(("no", "n", "false", "nein", "non", "falsch", "faux", "✗", "✘"), 0.0)
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)\s*(%?)")


def number(cell: str) -> float | None:
    """A number with a decimal point or comma, a percentage, or yes or no. None for anything else."""
    text = cell.lower().replace("\N{MINUS SIGN}", "-")
    if match := _NUMBER.fullmatch(text):
        value = float(match[1].replace(",", ".")) / (100 if match[2] else 1)
        return value if math.fabs(value) < 1e15 else None
    return _WORDS.get(text)


def count_numbers(rows: Rows) -> int:
    return sum(number(cell) is not None for row in rows for cell in row)


def read_rows(path: Path) -> Rows:
    """The file's cells, stripped of spaces. Empty rows stay, so that rows keep their numbers."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a CSV, TSV or xlsx table with a row for each class.")
    _limit(path, path.stat().st_size, MAX_BYTES, "bytes")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is in a format that is not read. Save it as xlsx or CSV.")
    return _read_workbook(path) if path.suffix.lower() in (".xlsx", ".xlsm") else _read_text(path)


def _limit(path: Path, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise InputError(f"{path} has over {limit:,} {unit}, which is the limit. Give a smaller table.")


def _read_text(path: Path) -> Rows:
    import charset_normalizer

    decoded = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if decoded is None:
        raise InputError(f"{path} is not text in a known encoding. Save it as CSV UTF-8.")
    text = str(decoded).lstrip("\N{ZERO WIDTH NO-BREAK SPACE}")

    def parse(delimiter: str, limit: int) -> Rows:
        rows = []
        for row in itertools.islice(
            csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True), limit
        ):
            _limit(path, len(row), MAX_COLUMNS, "columns")
            rows.append([cell.strip() for cell in row])
        return rows

    def numbers_with(delimiter: str) -> int:
        start = csv.reader(io.StringIO(text[:100_000], None), delimiter=delimiter, skipinitialspace=True)
        return count_numbers([[cell.strip() for cell in row] for row in start])

    try:
        rows = parse(max("\t;|,", key=numbers_with), MAX_ROWS + 1)
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}). Check its quotes, or save it again as CSV.") from error
    _limit(path, len(rows), MAX_ROWS, "rows")
    return rows


def _read_workbook(path: Path) -> Rows:
    import openpyxl

    sheets: dict[str, Rows] = {}
    try:
        with zipfile.ZipFile(path) as zipped:
            _limit(path, sum(entry.file_size for entry in zipped.infolist()), 5 * MAX_BYTES, "bytes once unpacked")
        with path.open("rb") as file:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state != "visible":
                    continue
                sheet.reset_dimensions()  # the stated size is often wrong
                rows = sheets[sheet.title] = []
                for index, row in enumerate(sheet.iter_rows(values_only=True), 1):
                    cells = ["" if cell is None else str(cell).strip() for cell in row]
                    if any(cells):
                        _limit(path, index, MAX_ROWS, "rows")
                        _limit(path, max(i for i, cell in enumerate(cells, 1) if cell), MAX_COLUMNS, "columns")
                    rows.append(cells[:MAX_COLUMNS] if any(cells) else [])
    except InputError:
        raise
    except Exception as error:  # openpyxl reports a damaged file by many kinds of error
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again as xlsx or CSV.") from error
    tables = [title for title, rows in sheets.items() if sum(count_numbers([row]) > 0 for row in rows[:100]) > 1]
    if len(tables) > 1:
        raise InputError(f"{path} has tables on sheets {tables[0]!r} and {tables[1]!r}. Keep or show only one.")
    return sheets[tables[0]] if tables else max(sheets.values(), key=lambda rows: count_numbers(rows[:100]), default=[])
