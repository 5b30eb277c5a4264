"""Reads tables as people save them, and reads and writes our own."""

import csv
import io
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from unicodedata import normalize

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from slidegate.errors import InputError, listing
from slidegate.files import atomic

MAX_MEGABYTES = 200
_HEADER_SEARCH_ROWS = 50
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls"}
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u00ad"))

Grid = list[list[str]]


@lru_cache(maxsize=4096)
def header_key(name: str) -> str:
    """Reduce a header to what identifies it: no case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def read_table(path: Path, *, expect: Iterable[str], sheet: str | None = None) -> pd.DataFrame:
    """Read a CSV, TSV or workbook whose header holds one of the `expect` names.

    Cells are stripped text, "" when empty. The index is the row's number in the file.
    """
    expected = list(expect)
    require_table(path)
    keys = {header_key(name) for name in expected}
    is_workbook = path.suffix.lower() in _WORKBOOKS
    grid = _read_workbook(path, keys, sheet) if is_workbook else _read_text(path, keys)
    header_row = _find_header(grid, keys)
    if header_row is None:
        first = next((row for row in grid if any(row)), [])
        raise InputError(
            f"{path.name} has no column named {listing(expected, limit=8)}. Its first row holds: "
            f"{listing(filter(None, first), limit=8) or 'nothing'}. Rename the column or, in a "
            "label table, name it under the cohort's `columns`."
        )
    return _below_header(grid, header_row, path.name)


def require_table(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"The table {path} does not exist.")
    if path.stat().st_size > MAX_MEGABYTES * 2**20:
        raise InputError(f"{path.name} is larger than {MAX_MEGABYTES} MB, the limit for a table.")


def find_columns(table: pd.DataFrame, names: Iterable[str]) -> list[str]:
    keys = {header_key(name) for name in names}
    return [column for column in table.columns if header_key(column) in keys]


def find_column(table: pd.DataFrame, names: Iterable[str]) -> str | None:
    """Return the column with the first of these names that the table has."""
    for name in names:
        if found := find_columns(table, [name]):
            if any(not table[other].equals(table[found[0]]) for other in found[1:]):
                file = table.attrs.get("file", "The table")
                raise InputError(f"{file} has {len(found)} columns named '{found[0]}'. Keep one.")
            return found[0]
    return None


def load_csv(path: Path) -> pd.DataFrame:
    """Read a file that `save_csv` wrote."""
    return pd.read_csv(path, dtype=str, na_filter=False)


def save_csv(table: pd.DataFrame, path: Path) -> None:
    with atomic(path) as temporary:
        table.to_csv(temporary, index=False, lineterminator="\n")


def export_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table for people, in which a spreadsheet takes no text for a formula."""
    save_csv(table.replace(r"^(?=[=+@\t\r-])", "'", regex=True), path)


def _clean(cell: object) -> str:
    if isinstance(cell, str):
        return (cell if cell.isascii() else normalize("NFKC", cell.translate(_INVISIBLE))).strip()
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _find_header(grid: Grid, keys: set[str]) -> int | None:
    # cBioPortal puts display names in "#" lines above the real header.
    ranked = [
        (row[0].startswith("#"), -matches, -sum(map(bool, row)), number)
        for number, row in enumerate(grid[:_HEADER_SEARCH_ROWS])
        if (matches := len(keys & set(map(header_key, row))))
    ]
    return min(ranked)[-1] if ranked else None


def _read_text(path: Path, keys: set[str]) -> Grid:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path.name} is not UTF-8 text. Save it as CSV UTF-8 or .xlsx."
        ) from error
    head = text.split("\n", _HEADER_SEARCH_ROWS)[:_HEADER_SEARCH_ROWS]

    def header_width(separator: str) -> int:
        rows = list(csv.reader(head, delimiter=separator, skipinitialspace=True))
        header = _find_header(rows, keys)
        return 0 if header is None else len(rows[header])

    grid: Grid = []
    try:
        separator = max(",;\t|", key=header_width)
        # An unclosed quote swallows the rows after it, and only strict parsing notices.
        stream = io.StringIO(re.sub(rf'" +(?=[{separator}]|$)', '"', text, flags=re.MULTILINE))
        for row in csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True):
            grid.append([_clean(cell) for cell in row])
    except csv.Error as error:
        raise InputError(
            f"{path.name}, row {len(grid) + 1}: check its quotes ({error})."
        ) from error
    return grid


def _read_workbook(path: Path, keys: set[str], sheet: str | None) -> Grid:
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            if sheet is not None and sheet not in workbook.sheet_names:
                names = listing(workbook.sheet_names)
                raise InputError(f"{path.name} has no sheet '{sheet}'. It has: {names}.")
            chosen = [sheet] if sheet else workbook.sheet_names
            grids = {name: _read_sheet(workbook, name) for name in chosen}
    except CalamineError as error:
        raise InputError(f"{path.name} cannot be read as a workbook: {error}.") from error
    tables = [name for name, grid in grids.items() if _find_header(grid, keys) is not None]
    if len(tables) > 1:
        raise InputError(
            f"{path.name} has tables on several sheets: {listing(tables)}. "
            f"Choose with `table: {{path: {path.name}, sheet: {tables[0]}}}`."
        )
    return grids[tables[0] if tables else chosen[0]]


def _read_sheet(workbook: CalamineWorkbook, name: str) -> Grid:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    grid = [[_clean(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    # A cell merged down a column speaks for each of its rows.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in grid[top + 1 : bottom + 1]:
            row[left : left + 1] = grid[top][left : left + 1]
    return grid


def _below_header(grid: Grid, header_row: int, file: str) -> pd.DataFrame:
    header = grid[header_row]
    width = len(header)
    rows = {}
    for number, row in enumerate(grid[header_row + 1 :], start=header_row + 2):
        if not any(row) or row == header or (row[0].startswith("#") and not any(row[1:])):
            continue
        if any(row[width:]):
            raise InputError(
                f"{file}, row {number} has more cells than the header's {width}. "
                "Put quotes around a value that holds the separator."
            )
        rows[number] = row[:width] + [""] * (width - len(row))
    # Trailing spaces keep repeated headers apart, yet `find_column` still sees the clash.
    names = [name + " " * header[:position].count(name) for position, name in enumerate(header)]
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=names, dtype=str)
    table.attrs["file"] = file
    return table
