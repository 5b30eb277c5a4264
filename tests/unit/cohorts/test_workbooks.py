import struct
import zipfile

import openpyxl
import pytest

from slidegate.cohorts import workbooks
from slidegate.cohorts.tables import read_table
from slidegate.errors import InputError

SHEET = "xl/worksheets/sheet1.xml"
CLEAN = {2: ["P1", "WT"], 3: ["P2", "mutant"]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.xlsx"


def save(path, cells=(), notes=()):
    book = openpyxl.Workbook()
    for row in [["patient", "idh"], *CLEAN.values()]:
        book.active.append(row)
    for sheet, values in ((book.active, cells), (book.create_sheet("notes"), notes)):
        for address, value in dict(values).items():
            sheet[address] = value
    book.save(path)


def edit(path, part, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old.encode() in parts[part]
    parts[part] = parts[part].replace(old.encode(), new.encode())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def share_text(path, text, addresses):
    """Fill cells as Excel does, with the number of a text that the workbook holds once."""
    rows = [f'<row><c r="{address}" s="0" t="s"><v>0</v></c></row>' for address in addresses]
    edit(path, SHEET, "</sheetData>", "".join(rows) + "</sheetData>")
    with zipfile.ZipFile(path) as archive:
        assert "xl/sharedStrings.xml" not in archive.namelist()
    with zipfile.ZipFile(path, "a") as archive:
        content = f'<sst><si><t xml:space="preserve">{text}</t></si></sst>'
        archive.writestr("xl/sharedStrings.xml", content)


def rows(path, sheet=None):
    table = read_table(path, expect=["patient"], sheet=sheet)
    return dict(zip(table.index, table.to_numpy().tolist(), strict=True))


@pytest.mark.parametrize("blank", [" ", "\u00a0", '=""'])
@pytest.mark.parametrize("address", ["A1048576", "AZ1048576", "XFD1", "XFD2000", "XFD1048576"])
def test_a_blank_far_from_the_table_changes_nothing(path, address, blank):
    save(path, {address: blank}, notes={address: blank})
    assert rows(path) == CLEAN


def test_a_shared_blank_in_the_far_corner_changes_nothing(path):
    save(path)
    share_text(path, " ", ["XFD1048576"])
    assert rows(path) == CLEAN


def test_text_far_from_the_table_is_named_unless_another_sheet_is_chosen(path):
    save(path, notes={"XFD1048576": "x"})
    with pytest.raises(InputError, match=r"sheet 'notes' is almost empty.*cell XFD1048576"):
        rows(path)
    assert rows(path, "Sheet") == CLEAN


def test_a_note_in_the_last_column_is_one_more_column(path):
    save(path, {"XFD3": "ask"})
    assert rows(path) == {2: ["P1", "WT", ""], 3: ["P2", "mutant", "ask"]}


def test_ranges_merged_down_to_the_last_row_add_no_rows(path):
    save(path, {"B3": None, "A9000": " "})
    merges = "".join(f'<mergeCell ref="{cells}"/>' for cells in ["B2:B1048576", "C1:XFD1048576"])
    edit(path, SHEET, "</sheetData>", f"</sheetData><mergeCells>{merges}</mergeCells>")
    assert rows(path) == {2: ["P1", "WT"], 3: ["P2", "WT"]}


def test_a_workbook_that_unpacks_past_the_limit_is_refused(path, monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_MEGABYTES", 1)
    save(path)
    edit(path, SHEET, "</sheetData>", " " * 2**20 + "</sheetData>")
    with pytest.raises(InputError, match="unpacks to more than 1 MB"):
        rows(path)


def test_one_long_text_in_many_cells_counts_each_time(path):
    save(path)
    share_text(path, "x" * 30_000, [f"A{n}" for n in range(4, 8000)])
    with pytest.raises(InputError, match="unpacks to more than 200 MB"):
        rows(path)


def test_a_binary_workbook_that_reaches_the_far_corner_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "t.xlsb", "w") as archive:
        corners = b"\x81\x01\x00\x94\x01\x10" + struct.pack("<4I", 0, 2**20 - 1, 0, 2**14 - 1)
        archive.writestr("xl/worksheets/sheet1.bin", corners)
    with pytest.raises(InputError, match="row 1,048,576 and column 16,384"):
        rows(path)


def test_a_workbook_with_damaged_bytes_is_named(path):
    save(path)
    content = path.read_bytes()
    start = content.index(SHEET.encode()) + 60
    path.write_bytes(content[:start] + bytes(20) + content[start + 20 :])
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        rows(path)
