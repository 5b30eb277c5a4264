"""Finds the id columns of a table."""

from pathlib import Path, PurePosixPath

import pandas as pd

from slidegate.cohorts.barcodes import canonical_ids, parse_barcodes
from slidegate.cohorts.tables import find_column, read_table
from slidegate.cohorts.values import require_column
from slidegate.errors import InputError
from slidegate.slides.formats import slide_name
from slidegate.study.cohort import Cohort

USUAL_HEADERS = {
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


def read_with_ids(path: Path, sheet: str | None, cohort: Cohort) -> pd.DataFrame:
    names = [name for key in ("patient_id", "slide_id") for name in _headers(key, cohort)]
    return read_table(path, expect=names, sheet=sheet)


def standard_column(cells: pd.DataFrame, key: str, cohort: Cohort) -> pd.Series | None:
    """Return the cells of a column such as `hospital`, by its declared or usual header."""
    if key in cohort.columns:
        return cells[require_column(cells, cohort.columns[key])]
    column = find_column(cells, USUAL_HEADERS[key])
    return None if column is None else cells[column]


def patient_ids(cells: pd.DataFrame, cohort: Cohort) -> pd.Series:
    patients = standard_column(cells, "patient_id", cohort)
    if patients is not None:
        return canonical_ids(patients)
    slides = standard_column(cells, "slide_id", cohort)
    if slides is not None and (from_barcodes := parse_barcodes(slides)["patient"]).all():
        return from_barcodes
    raise InputError(
        f"{cells.attrs['file']} has no patient column, so one patient's slides could end up on "
        "both sides of a split. Name it with `columns: {patient_id: HEADER}`; if every slide is "
        "from another patient, give the slide column there."
    )


def file_stem(name: str) -> str:
    """The slide id that a file name or path gives."""
    path = PurePosixPath(name.replace("\\", "/"))
    return path.stem if path.suffix.lower() == ".h5" else slide_name(path)


def _headers(key: str, cohort: Cohort) -> list[str]:
    return [*cohort.columns.get(key, []), *USUAL_HEADERS[key]]
