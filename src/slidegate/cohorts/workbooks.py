"""Reads the sheets of an Excel workbook, in memory that is in proportion to what they hold.

Calamine reserves memory for every cell between a sheet's corners. One space in the last row takes
gigabytes, and one in the far corner ends the process. So each sheet is measured before it is read.
"""

import html
import io
import re
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook

from slidegate.cohorts.cells import MAX_MEGABYTES, Grid, clean_cell
from slidegate.errors import InputError, listing

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls"}
# A sheet may span this many cells, and ten more for each that is filled.
_SPARE_CELLS = 2_000_000
_CELLS_PER_FILLED = 10
# zipfile raises RuntimeError for a password, or a compression that it does not know.
_UNREADABLE = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    ElementTree.ParseError,
)

# An .xlsx file is a zip of XML parts. A cell is <c r="B7" t="s"><v>3</v></c>, where t="s" says that
# 3 is the number of a text in the part sharedStrings.xml.
_COLUMN = re.compile(rb"""r=["']([A-Z]{1,4})\d""")
_FAR_ROW = re.compile(rb"""r=["'][A-Z]+(\d{4,10})""")
_NEAR_ROWS = 999
_SHARED_NUMBER = re.compile(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d{1,10})""")
_SHARED_TEXT = re.compile(rb"<(?:\w+:)?si\s*(?:/>|>(.*?)(?:</(?:\w+:)?si>|\Z))", re.DOTALL)
_FILLED_CELL = re.compile(
    rb"""<(?:\w+:)?c\s(?:[^<>]*\s)?r=["'](?P<column>[A-Z]{1,4})(?P<row>\d{1,10})["'][^<>]*(?<!/)>"""
    rb"(?P<content>.*?)(?:</(?:\w+:)?c>|\Z)",
    re.DOTALL,
)
_FORMULA_OR_TAG = re.compile(rb"<(?:\w+:)?f(?:\s[^<>]*)?>[^<]*|<[^<>]*>")
# The record BrtWsDim, near the start of an .xlsb sheet: first and last row, first and last column.
_BINARY_CORNERS = re.compile(rb"\x94\x01\x10(.{16})", re.DOTALL)


def read_sheets(path: Path, sheet: str | None) -> dict[str, Grid]:
    """Return the cells of the named sheet, or of all. A row ends with its last filled cell."""
    try:
        with _open(path, sheet) as workbook:
            if sheet is not None and sheet not in workbook.sheet_names:
                names = listing(workbook.sheet_names)
                raise InputError(f"{path.name} has no sheet '{sheet}'. It has: {names}.")
            chosen = [sheet] if sheet else workbook.sheet_names
            return {name: _read_sheet(workbook, name) for name in chosen}
    except _UNREADABLE as error:
        raise InputError(f"{path.name} cannot be read as a workbook: {error}.") from error


def _read_sheet(workbook: CalamineWorkbook, name: str) -> Grid:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    grid: Grid = []
    for row in sheet.to_python(skip_empty_area=False):
        cells = [] if row.count("") == len(row) else [clean_cell(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        grid.append(cells)
    # A cell merged down a column speaks for each of its rows, but makes no row of a blank one.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        if top < len(grid) and left < len(grid[top]):
            for cells in filter(None, grid[top + 1 : bottom + 1]):
                cells.extend([""] * (left + 1 - len(cells)))
                cells[left] = grid[top][left]
    return grid


def _open(path: Path, sheet: str | None) -> CalamineWorkbook:
    """Open the workbook or, if blank cells lie far from a table, a copy without them."""
    if path.suffix.lower() == ".xls" or not zipfile.is_zipfile(path):
        return CalamineWorkbook.from_path(path)
    with zipfile.ZipFile(path) as archive:
        _require_size(sum(part.file_size for part in archive.infolist()), path)
        mended = dict(_mended_sheets(archive, path, sheet))
        if not mended:
            return CalamineWorkbook.from_path(path)
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
            for part in dict.fromkeys(archive.namelist()):
                copy.writestr(part, mended.get(part) or archive.read(part))
    buffer.seek(0)
    return CalamineWorkbook.from_filelike(buffer)


def _mended_sheets(
    archive: zipfile.ZipFile, path: Path, chosen: str | None
) -> Iterator[tuple[str, bytes]]:
    """Yield the name and new content of each part that can be read only without its blank cells."""
    parts = {PurePosixPath(part).name.lower(): part for part in archive.namelist()}
    contents = {
        name: archive.read(parts[name]) if name in parts else b"<absent/>"
        for name in ("sharedstrings.xml", "workbook.xml", "workbook.xml.rels")
    }
    texts = _SHARED_TEXT.findall(contents["sharedstrings.xml"])
    text_bytes = 0
    for file, sheet in _sheet_names(contents["workbook.xml"], contents["workbook.xml.rels"]):
        if file not in parts or chosen not in {None, sheet}:
            continue
        xml = archive.read(parts[file])
        uses = Counter(map(int, _SHARED_NUMBER.findall(xml)))
        text_bytes += sum(len(texts[n]) * count for n, count in uses.items() if n < len(texts))
        _require_size(text_bytes, path)
        columns = max(map(_column_number, set(_COLUMN.findall(xml))), default=0)
        rows = max(map(int, set(_FAR_ROW.findall(xml))), default=_NEAR_ROWS)
        if _is_too_sparse(rows, columns, filled=xml.count(b"</c>")):
            yield parts[file], _without_blanks(xml, texts, f"{path.name}, sheet '{sheet}'")
    for part in archive.namelist():
        if PurePosixPath(part).match("worksheets/*.bin"):
            _require_compact_binary_sheet(archive.read(part), path)


def _sheet_names(workbook: bytes, relationships: bytes) -> Iterator[tuple[str, str]]:
    """Yield the file name of each sheet's part, and the name on its tab."""
    files = {
        link.get("Id"): PurePosixPath(link.get("Target", "")).name.lower()
        for link in ElementTree.fromstring(relationships)
    }
    for sheet in ElementTree.fromstring(workbook).iterfind(".//{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        yield files.get(link, ""), sheet.get("name", "")


def _without_blanks(xml: bytes, texts: list[bytes], place: str) -> bytes:
    """Empty the cells that hold only spaces. Refuse the sheet if the rest is still far apart."""
    filled, lowest, widest = 0, (0, b""), (0, b"")

    def emptied_if_blank(cell: re.Match[bytes]) -> bytes:
        nonlocal filled, lowest, widest
        content, address = cell["content"], cell["column"] + cell["row"]
        if (shared := _SHARED_NUMBER.search(cell[0])) and int(shared[1]) < len(texts):
            content = texts[int(shared[1])]
        if not _has_text(content):
            return b'<c r="%s"/>' % address
        filled += 1
        lowest = max(lowest, (int(cell["row"]), address))
        widest = max(widest, (_column_number(cell["column"]), address))
        return cell[0]

    xml = _FILLED_CELL.sub(emptied_if_blank, xml)
    if _is_too_sparse(lowest[0], widest[0], filled):
        raise InputError(
            f"{place} is almost empty, yet reaches down to cell {lowest[1].decode()} and across to "
            f"cell {widest[1].decode()}. Delete the stray rows or columns that lie far from the "
            "table, or copy the table into a new workbook."
        )
    return xml


def _has_text(xml: bytes) -> bool:
    text = _FORMULA_OR_TAG.sub(b"", xml).decode(errors="replace")
    return bool(clean_cell(html.unescape(text)))


def _require_compact_binary_sheet(content: bytes, path: Path) -> None:
    if corners := _BINARY_CORNERS.search(content):
        _, last_row, _, last_column = struct.unpack("<4I", corners[1])
        # A cell's record takes 14 bytes or more.
        if _is_too_sparse(last_row + 1, last_column + 1, filled=len(content) // 14):
            raise InputError(
                f"{path.name} has a sheet that is almost empty, yet reaches to row "
                f"{last_row + 1:,} and column {last_column + 1:,}. Save it as .xlsx."
            )


def _is_too_sparse(rows: int, columns: int, filled: int) -> bool:
    return rows * columns > _SPARE_CELLS + _CELLS_PER_FILLED * filled


def _column_number(letters: bytes) -> int:
    """A is 1, Z is 26 and AA is 27."""
    number = 0
    for letter in letters:
        number = number * 26 + letter - ord("A") + 1
    return number


def _require_size(unpacked_bytes: int, path: Path) -> None:
    if unpacked_bytes > MAX_MEGABYTES * 2**20:
        raise InputError(
            f"{path.name} unpacks to more than {MAX_MEGABYTES} MB, the limit for a table. Copy "
            "the rows and columns that the study needs into a new workbook."
        )
