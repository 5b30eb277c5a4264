"""Which columns of a table look like labels, and what their classes could be called."""

import re
import unicodedata
from dataclasses import dataclass

import pandas as pd

from slidegate.cohorts.ids import USUAL_HEADERS
from slidegate.cohorts.tables import find_columns, header_key
from slidegate.cohorts.values import known, value_key, value_keys
from slidegate.study.scheme import RESERVED, UNKNOWN

_MOST_CLASSES, _FEWEST_PATIENTS = 10, 3
_NEGATIVE = re.compile(
    r"[a-z]?0|n|no|nein|false|wt|wild.?type|absent|low|normal|benign|intact|retained|mss|pmmr|阴性"
    r"|neg.*|(non|un).+|(no|not|nicht|kein)\b.+|[^+]*-|<.*"
)
_SIGNS = [
    *[(r"^-(?=\d)", "minus "), (r"(?<=\d)\+(?=\d)", " plus "), (r"-(?=$|[/,])", " negative ")],
    *[
        (r"\+", " positive "),
        ("<", " under "),
        (">", " over "),
        ("≤", " at most "),
        ("≥", " at least "),
    ],
]
# These describe a patient or a slide, and are seldom what a model is meant to predict.
_DESCRIPTIVE = re.compile(
    r"sex|gender|race|ethnicity|age|year|site|scanner|stain|batch|block|cohort|source|split|fold"
    r"|set|part|partition|magnification|lab|laboratory|dataset|clinic|country"
)


@dataclass(frozen=True)
class LikelyLabel:
    column: str
    task: str
    classes: dict[str, str]
    """Each class's name, and how the table spells it. The negative class is first."""
    patients: list[int]
    """In each class."""


def likely_labels(cells: pd.DataFrame, patients: pd.Series) -> list[LikelyLabel]:
    """Return the columns with a few values, each patient having one. The likeliest is first."""
    usual = [h for key, headers in USUAL_HEADERS.items() if key != "grade" for h in headers]
    columns = [c for c in cells if c.strip() and c not in find_columns(cells, usual)]
    found = filter(None, (as_label(cells, column, patients) for column in columns))
    return sorted(found, key=lambda label: bool(_DESCRIPTIVE.fullmatch(header_key(label.column))))


def as_label(table: pd.DataFrame, column: str, patients: pd.Series) -> LikelyLabel | None:
    cells, place = table[column], list(table).index(column) + 1
    values = known(cells).loc[lambda given: given != ""]
    keys = value_keys(values)
    sizes = patients[values.index].groupby(keys).nunique()
    # A few patients with two values are mistakes for the audit. Many mean it describes slides.
    is_of_slides = (keys.groupby(patients).nunique() > 1).mean() > 0.1
    if len(sizes) > _MOST_CLASSES or (sizes >= _FEWEST_PATIENTS).sum() < 2 or is_of_slides:
        return None
    spellings = sorted(values.groupby(keys).first(), key=_place)
    classes: dict[str, str] = {}
    for number, spelling in enumerate(spellings, start=1):
        name = _name(spelling)
        is_taken = not name or name == UNKNOWN or value_key(name) in map(value_key, classes)
        classes[f"class_{number}" if is_taken else name] = spelling
    # A header in another script gives no name, so its column's place has to do.
    task = _name(str(cells.name)) or f"label_{place}"
    counts = [int(sizes[value_key(spelling)]) for spelling in spellings]
    return LikelyLabel(str(cells.name), task + "_label" * (task in RESERVED), classes, counts)


def _place(spelling: str) -> tuple[bool, list[int], str]:
    key = spelling.casefold()
    return not _NEGATIVE.fullmatch(key), [*map(int, re.findall(r"\d+", key))], key


def _name(text: str) -> str:
    for sign, word in _SIGNS:
        text = re.sub(sign, word, text)
    plain = unicodedata.normalize("NFKD", text.casefold()).encode("ascii", "ignore").decode()
    words = re.findall(r"[a-z0-9]+", plain)
    return "_".join(words)[:40].rstrip("_")
