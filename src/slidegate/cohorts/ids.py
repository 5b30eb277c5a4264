"""Finds the id columns of a table."""

import re
from pathlib import Path

import pandas as pd

from slidegate.cohorts.barcodes import canonical_ids, parse_barcodes
from slidegate.cohorts.tables import find_column, read_table
from slidegate.cohorts.values import require_column
from slidegate.errors import InputError, listing
from slidegate.slides.formats import without_ending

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

ROUNDED, DATE = "rounded", "date"
RESTORE_IDS = "Format the id columns as text, and save the table again from the original."
# As spreadsheets shorten them in English, German, French, Spanish, Italian, Portuguese, Dutch and
# the Scandinavian languages. They never write capitals only, so MAR-21 is an id.
_MONTHS = (
    "jan feb mar apr may jun jul aug sep sept oct nov dec jän mär mrz mai okt dez janv févr mars "
    "avr juin juil août déc ene abr ago dic gen mag giu lug set ott fev out mrt mei maj des"
)
_MONTH = rf"(?:{'|'.join(_MONTHS.split() + _MONTHS.title().split())})\.?"
_DAY, _MONTH_NUMBER, _YEAR = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])", r"(?:19|20)\d\d"
_DAY_AND_MONTH = rf"(?:{_DAY}[-./]{_MONTH_NUMBER}|{_MONTH_NUMBER}[-./]{_DAY})"
_TIME = r"\d{1,3}:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?: ?[AP]M)?"
_DATES = [
    rf"{_MONTH}[- /](?:\d\d|{_YEAR})",  # Mar-21
    rf"{_DAY}\.?[- /]?{_MONTH}(?:[- /](?:\d\d|{_YEAR}))?",  # 1-Mar, 01. Mrz 21
    rf"{_DAY_AND_MONTH}[-./]{_YEAR}",  # 01/03/2021
    rf"(?=\d+/\d+/|\d\d\.\d\d\.){_DAY_AND_MONTH}[./]\d\d",  # 3/1/21, 01.03.21; not 01-02-03
    r"\d{4}-(?:0[1-9]|1[0-2])-01",  # A spreadsheet reads 3-4567 as March of the year 4567.
    rf"{_YEAR}(?:-(?=\d\d-\d\d)|[./]){_MONTH_NUMBER}[-./]{_DAY}",  # 2021-03-04, 2021/3/4
    r"(?:\d+年)?\d+月(?:\d+日)?",
]
_DAMAGE = re.compile(
    rf"(?P<{ROUNDED}>.*\d[Ee]\+\d\d)|"
    rf"(?P<{DATE}>(?:{'|'.join(_DATES)})(?:[ T]{_TIME})?|(?:\d+ days?, )?{_TIME})"
)


def read_with_ids(path: Path, sheet: str | None, declared: Headers) -> pd.DataFrame:
    """Read a table whose header row has a patient or a slide column."""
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
    """Return each row's patient id, from the patient column or else from TCGA barcodes."""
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


def damaged_ids(cells: pd.DataFrame, *columns: pd.Series | None) -> pd.DataFrame:
    """Return file, row, id and damage of the ids that look rounded, or made into a date or time."""
    found = [
        (cells.attrs["file"], row, text, match.lastgroup)
        for ids in columns
        if ids is not None
        for row, text in zip(ids.index, ids.tolist(), strict=True)
        if (match := _DAMAGE.fullmatch(text))
    ]
    return pd.DataFrame(dict.fromkeys(found).keys(), columns=["file", "row", "id", "damage"])


def damage_hint(*columns: pd.Series) -> str:
    """Return a sentence to add where two tables share no id, if a spreadsheet may be the cause."""
    for text in filter(_DAMAGE.fullmatch, pd.concat(columns)):
        return f" A spreadsheet seems to have made a date or a rounded number of '{text}'."
    return ""


def borne_out(damaged: pd.DataFrame, ids: pd.Series, paths: pd.Series) -> pd.Series:
    """Return which ids only look damaged: the name of their own slide's file starts with them."""
    suspect = ids.isin(damaged["id"])
    genuine = {
        text
        for text, path in zip(ids[suspect], paths[suspect], strict=True)
        if re.match(rf"{re.escape(text)}(?![^\W_])", file_stem(path), re.IGNORECASE)
    }
    return damaged["id"].isin(genuine)


def require_intact_ids(cells: pd.DataFrame, files: pd.Series) -> None:
    """Refuse a table of slides and patients in which a spreadsheet has changed an id.

    `files` holds, for each row, the list of files that its slide id can mean.
    """
    paths = files.map(lambda found: next(iter(found), ""))
    for key in ("slide_id", "patient_id"):
        ids = standard_column(cells, key, {})
        damaged = damaged_ids(cells, ids)
        if len(damaged := damaged[~borne_out(damaged, ids, paths)]):
            cases = (f"'{case.id}' in row {case.row}" for case in damaged.itertuples())
            raise InputError(
                f"{cells.attrs['file']} has ids that a spreadsheet seems to have rounded or made "
                f"into dates: {listing(cases)}. {RESTORE_IDS} If your patient ids really are "
                "dates, put a letter before each."
            )


def file_stem(name: str) -> str:
    """The slide id that a file name or path gives."""
    return without_ending(name.replace("\\", "/").rstrip("/").rpartition("/")[2])


def person_keys(ids: pd.Series) -> pd.Series:
    """Make ids equal that differ only in case, punctuation, leading zeros or a trailing ".0"."""
    return ids.map({text: person_key(text) for text in ids.unique()}).astype(str)


def person_key(text: str) -> str:
    """Return the letters and numbers of an id as words, by which it is compared with others."""
    words = re.findall(r"\d+|[^\W\d_]+", re.sub(r"^(\d+)[.,]0+$", r"\1", text).casefold())
    return " ".join(word.lstrip("0") or "0" for word in words)
