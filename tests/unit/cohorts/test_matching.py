import pandas as pd
import pytest

from slidegate.cohorts.matching import files_by_name, files_by_pattern, slide_id_of
from slidegate.errors import InputError
from tests.support.tables import cases

UUID, OTHER_UUID = (digit * 8 + f"-{digit * 4}" * 3 + "-" + digit * 12 for digit in "1a")
SCAN = "H21-1234 A2 HE - 2021-03-04.ndpi"


@pytest.mark.parametrize(
    ("name", "slide_id"),
    [
        ("W4-1-1-F.2.02", "W4-1-1-F.2.02"),
        ("a/b.1.OME.TIFF", "b.1"),
        (f"s.{UUID}.svs", "s"),
        (r"D:\x\s.h5", "s"),
    ],
)
def test_a_slide_id_is_the_name_without_folders_uuid_and_suffix(name, slide_id):
    assert slide_id_of(name) == slide_id


@pytest.mark.parametrize(
    ("name", "path", "fits"),
    [
        ("S1", "x/s1.SVS", True),
        ("s1", "s10.svs", False),
        ("s1", "s1.2.svs", False),
        ("s1.svs", f"s1.{UUID}.svs", True),
        (f"s1.{UUID}", f"s1.{OTHER_UUID}.svs", False),
        ("s1.svs", "s1.jpg", False),
        ("s1.svs", "s1.h5", True),
        (r"D:\scans\x\s1.svs", "x/s1.svs", True),
        ("y/s1.svs", "x/s1.svs", False),
        ("M\u00fcller", "Mu\u0308ller.svs", True),
    ],
)
def test_whatever_a_cell_says_of_a_file_must_agree(name, path, fits):
    assert files_by_name(pd.Series([name]), [path])[0] == [path] * fits


@pytest.mark.parametrize(
    ("pattern", "value", "path", "fits"),
    [
        ("{id}*", "h21-1234", f"2021/{SCAN}", True),
        ("{id}*", "H21-123", SCAN, False),
        ("*{id}*", "234", SCAN, False),
        ("*{id}*", "1234", SCAN, True),
        ("{id} * HE *", "H21-1234", SCAN, True),
        ("{id} * HE *", "H21-1234", SCAN.replace("HE", "Ki67"), False),
        ("case{id}_*", "12", "case12_a.svs", True),
        ("case{id}_*", "2", "case12_a.svs", False),
        ("{id}", "P.1", "P.1.svs", True),
        ("{id}/*", "P1", "P1/HE.svs", True),
        ("{id}/*", "P1", "P10/HE.svs", False),
        ("{id}*", "", SCAN, False),
    ],
)
def test_an_id_claims_only_the_files_that_fit_the_pattern(pattern, value, path, fits):
    assert files_by_pattern(pd.Series([value]), [path], pattern)[0] == [path] * fits


def test_patients_find_their_files_and_the_preview_shows_the_rest(study):
    files = [SCAN, "H21-1234 B1.ndpi", "H21-12345 A.ndpi"]
    audit = study.make("Case,IDH\nH21-1234,WT\nH21-123,mutant", files).audit()
    assert (audit.cohorts["a"].rows_in_table, audit.cohorts["a"].slides) == (2, 2)
    assert (study.workspace.reports / "audit/matches.csv").read_text().splitlines()[1:] == [
        "a,t.csv,3,H21-123,,",
        f"a,t.csv,2,H21-1234,{SCAN.removesuffix('.ndpi')},{SCAN}",
        "a,t.csv,2,H21-1234,H21-1234 B1,H21-1234 B1.ndpi",
        "a,,,,,H21-12345 A.ndpi",
    ]


def test_a_pattern_can_name_any_column(study):
    study.make("patient,Lab no\nP1,H21-1234", [SCAN], match="{lab no} *")
    assert study.matches() == [("P1", SCAN)]


def test_folders_tell_apart_files_of_one_name(study):
    study.make("patient\nP1\nP2", ["P1/HE.svs", "P2/HE.svs", "P2/x.svs"], match="{patient_id}/*")
    assert study.labels("slide_id") == ["P1_HE", "P2_HE", "x"]


@pytest.mark.parametrize("header", ["Nr", "patient"])
def test_a_mapping_table_lists_each_patients_files(study, header):
    study.write("map.csv", f"{header};Scan\np1;a.svs\nP1;b\nP1;b\nP1;\nP9;c.svs")
    columns = {"patient_id": "Nr", "slide_id": "Scan"}
    study.make(
        "Nr\nP1\nP2", ["a.svs", "b.svs", "c.svs"], match={"table": "map.csv"}, columns=columns
    )
    assert study.matches() == [("P1", "a.svs"), ("P1", "b.svs"), ("P2", "")]


def test_a_file_that_fits_two_patients_or_a_row_left_out_is_an_error(study):
    table = "patient,material\nP1,ffpe\nP1-2,ffpe\nP3,ffpe\nP3,frozen"
    audit = study.make(table, ["P1-2 A.svs", "P3 A.svs"], keep={"material": "ffpe"}).audit()
    assert len(cases(audit, "ambiguous patient")) == 2
    assert cases(audit, "ambiguous row") == [
        "t.csv row 4: P3 A.svs also matches a row of P3 that the study leaves out"
    ]


def test_ids_that_were_saved_as_decimals_still_match(study):
    study.make("patient,slide\n7.0,12.0", ["12.svs"])
    assert study.matches() == [("7", "12.svs")]
    study.make("patient,slide\n7,12.0\n7,12.1", ["12.0.svs", "12.1.svs"])
    assert study.matches() == [("7", "12.0.svs"), ("7", "12.1.svs")]


def test_a_mapping_table_that_shares_no_patient_is_an_error(study):
    study.write("map.csv", 'patient,file\n"1,007",a.svs')
    with pytest.raises(InputError, match="It has 1,007; the cohort has 1007"):
        study.make("patient\n1007", match={"table": "map.csv"}).assembly()
