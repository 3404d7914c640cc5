"""A CSV file, a workbook or a bare matrix as sheets of text."""

import collections
import csv
import dataclasses
import functools
import io
import itertools
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from transzero_jax.data.tables.cells import quantity
from transzero_jax.errors import InputError, cause

MAX_BYTES = 200_000_000
MAX_ROWS = 500_000
MAX_COLUMNS = 5_000
MAX_CELLS = 20_000_000
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

Rows = Sequence[Sequence[str]]
_UNCOMPUTED = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>', re.ASCII
)
_FAR = re.compile(rb'<c r="(?=[A-Z]{3}|[A-Z]+\d{6})([A-Z]+)(\d+)"[^>]*(?<!/)>')


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Cells without the spaces around them. Empty rows stay, so that rows keep their numbers.

    `decimal` is the decimal mark that the kind of file suggests, if any.
    """

    rows: Rows
    title: str = ""
    decimal: str | None = "."


def read_sheets(path: Path) -> list[Sheet]:
    """A workbook's visible sheets, or the one sheet of any other file."""
    try:
        path = _matrix_in(path) if path.is_dir() else path
        if not path.is_file():
            raise InputError(f"{path} is not a file. Give a CSV file or a workbook with a row for each class.")
        limit(path, path.stat().st_size, MAX_BYTES, "bytes")
        sheets = parse_sheets(path, path.read_bytes())
        return [_with_names(path, sheets[0])] if sheets and _is_matrix(sheets[0]) else sheets
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path and its permissions.") from error


def parse_sheets(name: object, content: bytes) -> list[Sheet]:
    """The sheets in the `content` of the file `name`."""
    suffix = Path(str(name)).suffix.lower()
    if suffix in (".numbers", ".pdf", ".docx", ".json", ".parquet", ".npy", ".mat", ".zip", ".gz"):
        raise InputError(f"{name} is in a format that is not read as a table. Save it as xlsx or CSV.")
    if suffix in WORKBOOKS or content.startswith(b"PK\x03\x04"):
        return _read_workbook(name, content)
    return [_read_text(name, content)]


def limit(name: object, amount: int, most: int, unit: str) -> None:
    if amount > most:
        raise InputError(f"{name} has over {most:,} {unit}, which is the limit. Give a smaller table.")


def limit_size(name: object, rows: int, columns: int) -> None:
    limit(name, rows, MAX_ROWS, "rows")
    limit(name, columns, MAX_COLUMNS, "columns")
    limit(name, rows * columns, MAX_CELLS, "cells")


def as_text(value: Any) -> str:
    """A workbook's or a program's value as a cell. A fraction never looks like thousands."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list | tuple | set | frozenset):
        return ", ".join(map(as_text, value))
    text = "" if value is None else str(value).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." else text


def decode(content: bytes) -> str:
    import ftfy

    return ftfy.guess_bytes(content)[0].lstrip("\N{ZERO WIDTH NO-BREAK SPACE}")


def _read_text(name: object, content: bytes) -> Sheet:
    try:
        text = decode(content)
    except UnicodeError as error:
        raise InputError(f"{name} is not text in a known encoding. Save it as CSV UTF-8.") from error
    if text.count("\0", 0, 1000) > len(text[:1000]) / 10:
        raise InputError(f"{name} is not text in a known encoding. Save it as CSV UTF-8.")
    limit(name, text.count("\n"), MAX_ROWS, "rows")

    def split(text: str, separator: str) -> Any:
        lines = io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), "utf-8")  # a quarter of a StringIO's size
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    def agreement(separator: str) -> int:
        widths = collections.Counter(len(row) for row in itertools.islice(split(text[:100_000], separator), 100))
        return max((count for width, count in widths.items() if width > 1), default=0)

    try:
        separator = max("\t;|,", key=agreement)
        if not agreement(separator) and re.search(r"\S +-?[\d.]+ +-?[\d.]", text[:100_000]):
            separator = " "
        # Equal cells share one string, until they prove too varied, in tuples, which the garbage collector passes
        # over. Both save seconds.
        shared = functools.lru_cache(None)(str.strip)
        rows, width, strip = [], 0, cast(Any, shared)
        for row in split(text, separator):
            rows.append(tuple(map(strip, row)))
            if len(row) > width or not len(rows) % 1000:
                limit_size(name, len(rows), width := max(width, len(row)))
                strip = shared if shared.cache_info().currsize < 30_000 else str.strip
    except csv.Error as error:
        raise InputError(f"{name} is not a table ({error}). Check its quotes, or save it again as CSV.") from error
    for number, cells in enumerate(rows if '"' in text else (), 1):
        if 0 < len(cells) < width and cells[-1].count(separator) >= width - 1 and "\n" in cells[-1]:
            raise InputError(f"{name}: a quote in row {number} is not closed. Close it, or remove it.")
    return Sheet(rows, decimal={",": ".", " ": ".", ";": ","}.get(separator))


def _read_workbook(name: object, content: bytes) -> list[Sheet]:
    import python_calamine as calamine

    sheets, merges = [], b"oasis.opendocument" not in content[:200]  # calamine reads no merged cells of an .ods
    try:
        formulas = _scan_workbook(name, content)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        for index, about in enumerate(book.sheets_metadata):
            if about.visible != calamine.SheetVisibleEnum.Visible or about.typ != calamine.SheetTypeEnum.WorkSheet:
                continue
            sheet = book.get_sheet_by_index(index, load_merged_cells=merges)
            limit_size(name, *(sheet.end or (0, 0)))
            rows = [list(map(as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
            for (top, left), (bottom, _) in (merges and sheet.merged_cell_ranges) or ():
                for row in rows[top + 1 : bottom + 1]:
                    row[left : left + 1] = rows[top][left : left + 1]
            for i, j in formulas.get(index, ()):
                if i < len(rows) and j < len(rows[i]):
                    rows[i][j] = rows[i][j] or "=formula"
            sheets.append(Sheet(rows, about.name, None))
    except (calamine.CalamineError, zipfile.BadZipFile, OSError, EOFError, NotImplementedError, zlib.error) as error:
        raise InputError(
            f"{name} is not a readable workbook ({cause(error)}). Save it again as xlsx or CSV, with no password."
        ) from error
    return sheets


def _scan_workbook(name: object, content: bytes) -> dict[int, list[tuple[int, int]]]:
    """Refuses a workbook that is too large to open, and finds each sheet's formulas that were never computed."""

    def places(pattern: re.Pattern[bytes], xml: bytes) -> list[tuple[int, int]]:
        return [
            (int(row) - 1, sum((letter - 64) * 26**i for i, letter in enumerate(column[::-1])) - 1)
            for column, row in pattern.findall(xml)
        ]

    formulas = {}
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as zipped:
            limit(name, sum(entry.file_size for entry in zipped.infolist()), 3 * MAX_BYTES, "bytes once unpacked")
            for entry in zipped.namelist():
                if match := re.fullmatch(r"xl/worksheets/sheet(\d+)\.xml", entry):
                    xml = zipped.read(entry)
                    limit_size(name, *map(max, zip((0, 0), *places(_FAR, xml), strict=True)))
                    formulas[int(match[1]) - 1] = places(_UNCOMPUTED, xml) if b"<f" in xml else []
    return formulas


def _is_matrix(sheet: Sheet) -> bool:
    """Whether it starts with rows of nothing but numbers."""
    start = [[cell for cell in row if cell] for row in sheet.rows[:3]]
    return len(start) > 1 and all(len(row) > 1 and all(map(quantity, row)) for row in start)


def _matrix_in(folder: Path) -> Path:
    """The bare matrix in AWA's or CUB's folder."""
    patterns = ("*continuous*.txt", "attributes/*continuous*.txt", "*matrix*.txt")
    return next((found[0] for pattern in patterns if len(found := list(folder.glob(pattern))) == 1), folder)


def _with_names(path: Path, sheet: Sheet) -> Sheet:
    """A bare matrix, with the names that lie beside it or up to two folders above it, as AWA's and CUB's do."""
    rows = [[cell for cell in row if cell] for row in sheet.rows if any(row)]

    def find(count: int, *files: str) -> list[str]:
        lists = (folder / file for folder in path.absolute().parents[:3] for file in files)
        found = next((names for names in map(read_list, filter(Path.is_file, lists)) if len(names) == count), None)
        if found is None:
            raise InputError(
                f"{path} has numbers but no names. Put {files[0]} beside it, with {count} names, one on each line; "
                "or add a header and a column of class names."
            )
        return found

    classes, attributes = find(len(rows), "classes.txt"), find(len(rows[0]), "attributes.txt", "predicates.txt")
    return Sheet([["class", *attributes], *([name, *row] for name, row in zip(classes, rows, strict=True))])


def read_list(path: Path) -> list[str]:
    """The names in a file that has one on each line, perhaps after its number."""
    lines = decode(path.read_bytes()).splitlines()
    return [re.sub(r"^\d+\s+", "", line.strip()) for line in lines if line.strip()]
