"""Finds the id columns of a table."""

import re
from pathlib import Path

import pandas as pd

from slidegate.cohorts.barcodes import canonical_ids, parse_barcodes
from slidegate.cohorts.tables import find_column, read_table
from slidegate.cohorts.values import require_column
from slidegate.errors import InputError
from slidegate.slides.formats import SLIDE_SUFFIXES

Headers = dict[str, list[str]]
USUAL_HEADERS: Headers = {
    "patient_id": [
        *["patient id", "patient", "patient identifier", "patient number", "subject id"],
        *["bcr patient barcode", "case id", "case"],
    ],
    "slide_id": ["slide id", "WSI id", "slide", "slide name", "file name", "file"],
    "sample_id": ["sample id", "sample identifier"],
    "hospital": ["hospital", "institution", "centre", "center"],
    "grade": [
        *["grade", "2016 grade", "WHO 2016 grade", "WHO grade"],
        *["histologic grade", "histological grade", "neoplasm histologic grade"],
    ],
    "mpp": ["mpp"],
}
FEATURES_SUFFIX = ".h5"
_SUFFIX = re.compile(
    f"(?:{'|'.join(map(re.escape, [*SLIDE_SUFFIXES, FEATURES_SUFFIX]))})$", re.IGNORECASE
)


def read_with_ids(path: Path, sheet: str | None, declared: Headers) -> pd.DataFrame:
    keys = ("patient_id", "slide_id")
    names = [name for key in keys for name in (*declared.get(key, []), *USUAL_HEADERS[key])]
    return read_table(path, expect=names, sheet=sheet)


def standard_column(cells: pd.DataFrame, key: str, declared: Headers) -> pd.Series | None:
    """Return the cells of a column such as `hospital`, by its declared or usual header."""
    if key in declared:
        column: str | None = require_column(cells, declared[key])
    else:
        column = find_column(cells, USUAL_HEADERS[key])
    return None if column is None else without_added_decimals(cells[column])


def without_added_decimals(cells: pd.Series) -> pd.Series:
    """Undo what pandas and statistics packages make of a column of whole numbers: 12.0 for 12."""
    if cells.str.fullmatch(r"(\d+\.0)?").all():
        return cells.str.removesuffix(".0")
    return cells


def patient_ids(cells: pd.DataFrame, declared: Headers) -> pd.Series:
    patients = standard_column(cells, "patient_id", declared)
    if patients is not None:
        return canonical_ids(patients)
    slides = standard_column(cells, "slide_id", declared)
    if slides is not None and (from_barcodes := parse_barcodes(slides)["patient"]).all():
        return from_barcodes
    raise InputError(
        f"{cells.attrs['file']} has no patient column, so one patient's slides could end up on "
        "both sides of a split. Name it with `columns: {patient_id: HEADER}`; if every slide is "
        "from another patient, give the slide column there."
    )


def file_stem(name: str) -> str:
    """The slide id that a file name or path gives."""
    return _SUFFIX.sub("", name.replace("\\", "/").rstrip("/").rpartition("/")[2])


def person_keys(ids: pd.Series) -> pd.Series:
    """Make ids equal that differ only in case, punctuation, leading zeros or a trailing ".0"."""
    return ids.map({text: _person_key(text) for text in ids.unique()}).astype(str)


def _person_key(text: str) -> str:
    words = re.findall(r"\d+|[^\W\d_]+", re.sub(r"^(\d+)[.,]0+$", r"\1", text).casefold())
    return " ".join(word.lstrip("0") or "0" for word in words)
