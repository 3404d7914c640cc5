"""What one cell's text means: unknown, yes or no, a quantity, a date or some words."""

import functools
import re
import unicodedata
from typing import NamedTuple

DASHES = frozenset(("", "-", "--", "---"))
_UNKNOWN = DASHES | {
    *("?", "??", "???", ".", "..", "...", "*", "na", "n/a", "n.a", "<na>", "nan", "nat", "null", "nd", "n.d", "n/d"),
    *("unknown", "unk", "not known", "no data", "not available", "not applicable", "not recorded", "missing", "tbd"),
    *("variable", "varies", "various", "sometimes", "maybe", "unclear", "uncertain", "unsure", "yes/no", "y/n"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "inf", "-inf"),
    *(f"{code}{zeros}" for code in (-999, -9999) for zeros in ("", ".0", ".00")),
}
TICKS = frozenset("x✓✔☑✅√●•×")
_YES = {*TICKS, "+", "yes", "y", "true", "t", "present", "ja", "oui", "si", "sí", "sim", "wahr", "vrai", "да"}
_NO = {*"✗✘❌☐○", "no", "n", "false", "f", "absent", "none", "nein", "non", "não", "falsch", "faux", "нет"}
FLAGS = dict.fromkeys((*_YES, "1", "1.0"), 1.0) | dict.fromkeys((*_NO, "0", "0.0"), 0.0)

# Each unit's spellings, and its size in the first unit of its dimension.
_SIZES = {
    "length": {
        "m meter metre": 1.0,
        "km": 1e3,
        "cm centimeter centimetre": 1e-2,
        "mm millimeter millimetre": 1e-3,
        "μm um": 1e-6,
        'in inch inches "': 0.0254,
        "ft foot feet '": 0.3048,
    },
    "mass": {
        "g gram gr": 1.0,
        "mg": 1e-3,
        "kg kilo kilogram": 1e3,
        "t tonne": 1e6,
        "lb pound": 453.59237,
        "st stone": 6350.29318,
        "oz ounce": 28.349523125,
    },
    "time": {
        "d day": 1.0,
        "s sec second": 1 / 86400,
        "minute": 1 / 1440,
        "h hr hour": 1 / 24,
        "wk week": 7.0,
        "mo month": 365.25 / 12,
        "yr y year": 365.25,
    },
    "volume": {"l liter litre": 1.0, "dl": 0.1, "cl": 1e-2, "ml": 1e-3},
    "speed": {"m/s": 1.0, "km/h kph kmh": 1 / 3.6, "mph": 0.44704},
    "share": {"% percent": 1.0},
}
_UNITS = {
    spelling: (spellings.split()[0], dimension, size)
    for dimension, sizes in _SIZES.items()
    for spellings, size in sizes.items()
    for spelling in spellings.split()
}

_NUMBER = r"[+-]?(?:\d{1,3}(?:[ ']\d{3})+(?:[.,]\d+)?|\d+(?:[.,]\d+)*\.?|[.,]\d+)(?:e[+-]?\d{1,3})?"
_UNIT = r"[%\"'$€£¥]|°? ?[^\W\d_]{1,12}[23]?(?:/[^\W\d_]{1,6}[23]?)?|°"
_ABOUT = r"(?:(?:[~≈<>≤≥]=?|ca?\.?|about|approx\.?|approximately|around|up to|over|under) ?)?"
_QUANTITY = re.compile(
    rf"{_ABOUT}(?P<money>[$€£¥])? ?(?P<low>{_NUMBER})\+? ?(?P<first>{_UNIT})??"
    rf"(?: ?(?:-|to|or|~|\.\.+|;|, ) ?[$€£¥]?(?P<high>{_NUMBER})\+?| ?(?:±|\+/-) ?{_NUMBER})? ?(?P<last>{_UNIT})?"
)
_TWO_UNITS = re.compile(r"(\d+) ?('|[a-z]+) ?(\d+(?:\.\d+)?) ?(\"|[a-z]+)")  # as in 5 ft 9 in
# Footnote marks; and a remark after a yes, a no or a number, as in "12 cm (4.7 in)".
_ASIDE = re.compile(r"(?<=[\w)%])(?:\?|[*†‡]{1,3}|(?: ?\[\d{1,3}\]){1,5})$")
_REMARK = re.compile(r"(yes|no|present|absent|[^()]{0,30}\d[^()]{0,12}) ?\([^()]*\)")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = "|".join(_MONTHS)
_DATE = re.compile(
    r"\d{4}[-/](\d\d?)[-/](\d\d?)(?:[ t][\d:.+z-]+)?|(\d\d?)[/.](\d\d?)[/.](?:\d\d|\d{4})"
    rf"|(\d\d?)[- .]+({_MONTH})(?:[- ]\d{{2,4}})?|({_MONTH})[- ](\d\d?)"
)
_PLAIN_FORMS = str.maketrans(
    dict.fromkeys("−–—‐‑", "-") | {"’": "'", "”": '"', "\ufe0f": None, "\u200b": None, "\0": None}
)


class Quantity(NamedTuple):
    """A number, or the middle of a range. `unit` is "" for a bare number."""

    value: float
    unit: str


@functools.lru_cache(100_000)
def tidy(cell: str) -> str:
    """A cell in lower case and plain characters, without a full stop, a list's brackets or an aside."""
    text = " ".join(unicodedata.normalize("NFKC", cell).translate(_PLAIN_FORMS).replace("\n", ";").lower().split())
    if len(text) > 1 and text[0] + text[-1] in ("[]", "{}"):
        text = re.sub(r" ?, ?", ", ", text[1:-1].replace("'", "").replace('"', "")).strip()
    text = _ASIDE.sub("", text.removesuffix(".")) if text.strip(".") else text
    if (match := _REMARK.fullmatch(text)) and ((bare := match[1].strip()) in FLAGS or quantity(bare)):
        return bare
    return text


def plain_text(cell: str) -> str:
    """A name or a description as it is kept: as written, but for its spacing and its Unicode form."""
    return " ".join(unicodedata.normalize("NFC", cell).strip("\0").split())


def is_unknown(text: str) -> bool:
    return text in _UNKNOWN


def unit_of(text: str) -> str:
    """The usual spelling of a unit, such as "lb" for "pounds". One that is not known only loses its plural."""
    singular = text.removesuffix("s") if len(text) > 2 else text
    return (_UNITS.get(text) or _UNITS.get(singular) or (singular.replace(" ", ""),))[0]


def dimension(unit: str) -> str:
    """What a unit measures. One that is not known measures only itself."""
    return _UNITS[unit][1] if unit in _UNITS else unit


def convert(value: float, unit: str, to: str) -> float | None:
    """`value` in another unit, or None if the two measure different things."""
    if unit == to:
        return value
    if unit in _UNITS and to in _UNITS and dimension(unit) == dimension(to):
        return float(f"{value * _UNITS[unit][2] / _UNITS[to][2]:.13g}")  # so that 6 ft is 72 in, exactly
    return None


def split_unit(heading: str) -> tuple[str, str]:
    """A heading's name and its unit: "Height (in)" and "mass_g" give ("Height", "in") and ("mass", "g")."""
    match = re.fullmatch(r"(.+?)(?: ?[(（\[](?:in )?(.{1,12})[)）\]]|(?:,? in |, |[ _.])(\S{1,12}))", heading[:200])
    unit = unit_of(tidy(match[2] or match[3])) if match else ""
    return (match[1], unit) if match and unit in _UNITS else (heading, "")


@functools.lru_cache(100_000)
def quantity(text: str, decimal: str = ".") -> Quantity | None:
    """A number or a range, with its unit, or None. `decimal` is the mark that makes 1.200 or 1,200 a fraction."""
    if len(text) > 60 or date(text):
        return None
    if (match := _TWO_UNITS.fullmatch(text)) and (large := unit_of(match[2])) != (small := unit_of(match[4])):
        whole = convert(float(match[1]), large, small)
        if whole is not None:
            return Quantity(whole + float(match[3]), small)
    if not (match := _QUANTITY.fullmatch(text)):
        return None
    unit = unit_of(match["last"] or match["first"] or match["money"] or "")
    low, high = _number(match["low"], decimal), _number(match["high"] or match["low"], decimal)
    if low is not None and match["first"]:
        low = convert(low, unit_of(match["first"]), unit) if match["high"] or not match["last"] else None
    if low is None or high is None or max(abs(low), abs(high)) >= 1e15:
        return None
    return Quantity((low + high) / 2, unit)


def _number(text: str, decimal: str) -> float | None:
    text = text.replace(" ", "").replace("'", "").removesuffix(".")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", text):
        return float(text.replace(",", ".") if decimal in text else re.sub("[.,]", "", text))
    if grouped := re.fullmatch(r"[+-]?[1-9]\d{0,2}([.,])(?:\d{2,3}\1)*\d{3}(?:(?!\1)[.,]\d+)?", text):
        text = text.replace(grouped[1], "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def date(text: str) -> tuple[int, int] | None:
    """A date's day and month, in either order: the ends of the range that a spreadsheet may have made it of."""
    if not (match := _DATE.fullmatch(text)):
        return None
    first, second = (int(part) if part.isdigit() else _MONTHS.index(part) + 1 for part in match.groups() if part)
    return first, second


def words(text: str) -> tuple[str, ...]:
    """The distinct words or phrases of a list such as "black, white or rusty brown"."""
    if is_unknown(text):
        return ()
    parts = (part.strip(" .'\"") for part in re.split(r"[,;|/&、](?![^()]{0,40}\))|(?<= )(?:and|or|\+) ", text))
    return tuple(dict.fromkeys(part for part in parts if not is_unknown(part)))


def type_of(cell: str) -> str:
    """Which of "unknown", "number", "flag" and "words" a cell looks like, by itself."""
    text = tidy(cell)
    if is_unknown(text):
        return "unknown"
    if text.replace(".", "", 1).isdecimal() or quantity(text) or date(text):
        return "number"
    return "flag" if text in FLAGS else "words"
