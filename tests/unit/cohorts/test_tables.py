import openpyxl
import pandas as pd
import pytest

from slidegate.cohorts.tables import export_csv, read_table
from slidegate.errors import InputError
from tests.support.tables import write_workbook

CLEAN = """\
Patient ID,Slide ID,IDH status,1p/19q,CDKN2A,2016-Grade
007,s1,WT,non-codel,-2,G4
12,s2,Mutant,codel,0,G2
P3,s3,Mutant,non-codel,-2,G3
"""
HEADER, BODY = CLEAN.split("\n", 1)
EXPECTED = [
    ["a", "007", "s1", "wildtype", "intact", "deleted", "present", "glioblastoma"],
    ["a", "12", "s2", "mutant", "codeleted", "retained", "absent", "oligodendroglioma"],
    ["a", "P3", "s3", "mutant", "intact", "deleted", "absent", "astrocytoma_high"],
]
SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "excel's csv": CLEAN.replace(",", "\u00a0;").replace("-2", "–2").encode("cp1252"),
    "excel's unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "separator line": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "unusual separator line": '\ufeff"sep=^"\n' + CLEAN.replace(",", "^"),
    "total row": CLEAN + "Total,,,,-4,\nAverage:,,,,-1.3,\n",
    "pasted from a chat": f"```csv\n{CLEAN}```\n",
    "exponents": CLEAN.replace("-2", "-2.000000e+00").replace(",0,", ",0E+00,"),
    "title row": "Glioma cases, by patient; 2021\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n,,,,,\n\n"),
    "other case": f"{HEADER.upper()}\n{BODY.replace('WT', 'wt').replace('Mutant', 'MUTANT')}",
    "stray spaces": CLEAN.replace(",", " , "),
    "no-break spaces": CLEAN.replace(" ", "\u00a0").replace(",", "\u00a0,"),
    "decimals": CLEAN.replace("-2", "-2.0").replace(",0,", ",0.0,"),
    "decimal commas": CLEAN.replace(",", ";").replace("-2", "-2,0"),
    "typographic minus": CLEAN.replace("-2", "−2"),
    "full-width characters": CLEAN.replace("-2", "\uff0d\uff12"),
    "repeated header": CLEAN.replace("P3", f"{HEADER}\nP3"),
    "other row order": "\n".join([HEADER, *reversed(BODY.splitlines())]),
    "cbioportal comments": ("#Patient Identifier,Slide\n#STRING,STRING\n" + CLEAN).replace(
        ",", "\t"
    ),
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_a_table_as_people_save_it_gives_the_clean_labels(study, text):
    assert study.make(text).assembly().labels.to_numpy().tolist() == EXPECTED


def test_a_workbook_gives_the_labels_of_the_csv(study, tmp_path):
    write_workbook(
        tmp_path / "t.xlsx", notes="Ask Ann", data="Title\n\n" + CLEAN.replace("007", "07a")
    )
    assert study.make(path="t.xlsx").labels("diagnosis") == [row[-1] for row in EXPECTED]


def test_tables_on_several_sheets_need_a_choice(study, tmp_path):
    write_workbook(tmp_path / "t.xlsx", old="patient,idh\n1,WT", new="patient,idh\n1,mutant")
    with pytest.raises(InputError, match="several sheets: old, new"):
        study.make(path="t.xlsx").assembly()
    assert study.make(path={"path": "t.xlsx", "sheet": "new"}).labels("idh") == ["mutant"]


def test_a_cell_merged_down_a_column_speaks_for_each_row(tmp_path):
    write_workbook(path := tmp_path / "t.xlsx", data="patient,slide\nP1,a\n,b")
    book = openpyxl.load_workbook(path)
    book.active.merge_cells("A2:A3")
    book.save(path)
    assert list(read_table(path, expect=["patient"])["patient"]) == ["P1", "P1"]


def test_a_last_row_that_starts_with_total_is_kept_if_it_names_a_patient(study):
    assert study.make("resection,patient\nTotal,P1").labels("patient_id") == ["P1"]


def test_a_spreadsheet_error_saved_as_text_is_unknown(study):
    readings = study.make("patient,idh\nP1,#DIV/0!\nP2,#REF!").assembly().readings
    assert list(readings["meaning"]) == ["", ""]


def test_rows_are_numbered_as_a_spreadsheet_shows_them(study):
    path = study.write("t.csv", 'Title\npatient,note\n\nP1,"two\nlines"\nP2,\n')
    assert list(read_table(path, expect=["patient"]).index) == [4, 5]
    assert list(
        read_table(study.write("t.csv", "sep=;\npatient\nP1"), expect=["patient"]).index
    ) == [2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("utf-16-le"), "t.csv is not text in UTF-8"),
        ("", "no column named patient id"),
        (HEADER, "a header and no rows"),
        (CLEAN.replace("s2", '"s2'), "row 3: check its quotes"),
        (CLEAN.replace("G2", "G2,x"), "row 3 has more cells"),
        ("slide,idh\ns1,WT", "no patient column"),
        ("patient,idh,IDH status\n1,WT,WT", "'idh' and 'IDH status' could each hold"),
        ("patient,patient,idh\n1,2,WT", "2 columns named 'patient'"),
    ],
)
def test_an_unclear_table_gets_a_message_that_names_the_cause(study, text, message):
    with pytest.raises(InputError, match=message):
        study.make(text).assembly()


def test_a_damaged_workbook_is_named(study):
    study.write("t.xlsx", "PK not a workbook")
    with pytest.raises(InputError, match=r"t\.xlsx cannot be read as a workbook"):
        study.make(path="t.xlsx").assembly()


def test_an_export_holds_no_formula(tmp_path):
    export_csv(pd.DataFrame({"id": ["=1+1", "@a", "ok"], "n": [-1, 2, 3]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "id,n\n'=1+1,-1\n'@a,2\nok,3\n"
