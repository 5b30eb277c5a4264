"""Reads tables as people save them, and reads and writes our own."""

import csv
import io
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import pandas as pd

from slidegate.cohorts.cells import MAX_MEGABYTES, Grid, clean_cell
from slidegate.cohorts.workbooks import WORKBOOK_SUFFIXES, read_sheets
from slidegate.errors import InputError, listing
from slidegate.runtime.files import atomic
from slidegate.runtime.text import decode

_HEADER_SEARCH_ROWS = 50
# A first line that tells Excel the separator. Excel does not count it as a row.
_SEPARATOR_LINE = re.compile(r'"?sep=([^\w\n"])"?[,;\t ]*\n', re.IGNORECASE)
_TOTALS = {"total", "totals", "grandtotal", "sum", "summe", "gesamt", "average", "count"}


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
    grid = _read_workbook(path, keys, sheet) if is_workbook(path) else _read_text(path, keys)
    header_row = _find_header(grid, keys)
    if header_row is None:
        first = next((row for row in grid if any(row)), [])
        raise InputError(
            f"{path.name} has no column named {listing(expected, limit=8)}. Its first row holds: "
            f"{listing(filter(None, first), limit=8) or 'nothing'}. Rename the column or, in a "
            "label table, name it under the cohort's `columns`."
        )
    return _without_totals(_below_header(grid, header_row, path.name), expected)


def is_workbook(path: Path) -> bool:
    """Return whether the file is named as an Excel workbook."""
    return path.suffix.lower() in WORKBOOK_SUFFIXES


def require_table(path: Path) -> None:
    """Raise an `InputError` if the file is missing, or too large for a table."""
    if not path.is_file():
        raise InputError(f"The table {path} does not exist.")
    if path.stat().st_size > MAX_MEGABYTES * 2**20:
        raise InputError(f"{path.name} is larger than {MAX_MEGABYTES} MB, the limit for a table.")


def find_columns(table: pd.DataFrame, names: Iterable[str]) -> list[str]:
    """Return the headers that match any of the names, apart from case and punctuation."""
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


def _find_header(grid: Grid, keys: set[str]) -> int | None:
    # cBioPortal puts display names in "#" lines above the real header.
    ranked = [
        (row[0].startswith("#"), -matches, -sum(map(bool, row)), number)
        for number, row in enumerate(grid[:_HEADER_SEARCH_ROWS])
        if (matches := len(keys & set(map(header_key, row))))
    ]
    return min(ranked)[-1] if ranked else None


def _read_text(path: Path, keys: set[str]) -> Grid:
    text = decode(path.read_bytes(), path.name)
    if stated := _SEPARATOR_LINE.match(text):
        text = text[stated.end() :]
    head = text.split("\n", _HEADER_SEARCH_ROWS)[:_HEADER_SEARCH_ROWS]

    def header_width(separator: str) -> int:
        rows = list(csv.reader(head, delimiter=separator, skipinitialspace=True))
        header = _find_header(rows, keys)
        return 0 if header is None else len(rows[header])

    grid: Grid = []
    try:
        separator = max((stated[1] if stated else "") + ",;\t|", key=header_width)
        # An unclosed quote swallows the rows after it, and only strict parsing notices.
        after_quote = rf'" +(?={re.escape(separator)}|$)'
        stream = io.StringIO(re.sub(after_quote, '"', text, flags=re.MULTILINE))
        for row in csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True):
            grid.append([clean_cell(cell) for cell in row])
    except csv.Error as error:
        raise InputError(
            f"{path.name}, row {len(grid) + 1}: check its quotes ({error})."
        ) from error
    return grid


def _read_workbook(path: Path, keys: set[str], sheet: str | None) -> Grid:
    grids = read_sheets(path, sheet)
    tables = [name for name, grid in grids.items() if _find_header(grid, keys) is not None]
    if len(tables) > 1:
        raise InputError(
            f"{path.name} has tables on several sheets: {listing(tables)}. "
            f"Choose with `table: {{path: {path.name}, sheet: {tables[0]}}}`."
        )
    grid = grids[tables[0]] if tables else next(iter(grids.values()), [])
    # In a workbook, a column needs no header: no separator can have strayed into a value.
    if (header_row := _find_header(grid, keys)) is not None:
        width = len(grid[header_row])
        beyond = sorted({n for row in grid for n, cell in enumerate(row[width:], width) if cell})
        for row in grid:
            row[width:] = [row[n] for n in beyond if n < len(row)]
        grid[header_row].extend([""] * len(beyond))
    return grid


def _below_header(grid: Grid, header_row: int, file: str) -> pd.DataFrame:
    header = grid[header_row]
    width = len(header)
    rows = {}
    for number, row in enumerate(grid[header_row + 1 :], start=header_row + 2):
        if not any(row) or (row[0].startswith(("#", "```")) and not any(row[1:])):
            continue
        if any(row[width:]):
            raise InputError(
                f"{file}, row {number} has more cells than the header's {width}. "
                "Put quotes around a value that holds the separator."
            )
        if (cells := row[:width] + [""] * (width - len(row))) != header:
            rows[number] = cells
    # Trailing spaces keep repeated headers apart, yet `find_column` still sees the clash.
    names = [name + " " * header[:position].count(name) for position, name in enumerate(header)]
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=names, dtype=str)
    table.attrs["file"] = file
    return table


def _without_totals(table: pd.DataFrame, id_headers: list[str]) -> pd.DataFrame:
    """Drop the last rows if they start with a word such as "Total" and hold no other id."""
    while len(table):
        last = table.iloc[-1]
        word = next(filter(None, last))
        ids = set(last[find_columns(table, id_headers)])
        if header_key(word) not in _TOTALS or ids - {word, ""}:
            break
        table = table.iloc[:-1]
    return table
