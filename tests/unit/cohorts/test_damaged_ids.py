from datetime import date, datetime, time, timedelta

import openpyxl
import pandas as pd
import pytest

from slidegate.cohorts.ids import damaged_ids
from slidegate.errors import InputError
from slidegate.predicting.new_slides import new_slides
from tests.support.tables import cases

DATES = [
    *["Mar-21", "1-Mar", "01-Mar-21", "1-Mar-2021", "Mrz 21", "01. Mrz", "janv.-21", "01-févr"],
    *["01/03/2021", "3/21/21", "01.03.2021", "01.03.21", "1-3-2021", "2021/3/1", "3月21日"],
    *["2021-03-01", "2021-03-01 00:00:00", "2021-03-01T00:00:00", "4567-03-01", "3/1/2021 0:00"],
    *["03:21", "03:21:00", "3:21:00 AM", "27:21:00", "1 day, 3:21:00"],
]
HONEST = [
    *["3-21", "H21-123", "2021-03-1234", "21/1234", "3/21", "01-02-003", "01-02-03", "1.2.10"],
    *["2021-13-01", "2021-03", "2021-3-4", "20210301", "44256", "MAR-21", "Mar-123", "Marx-21"],
    *["1234-05-06", "12-34-2021", "H21-123 2021-03-01", "2021-03-01-A", "TCGA-02-0001", "1E10"],
]


def damage(ids):
    cells = pd.DataFrame({"id": ids})
    cells.attrs["file"] = "t.csv"
    return dict(damaged_ids(cells, cells["id"])[["id", "damage"]].to_numpy())


def found(study):
    return [tuple(row) for row in study.assembly().damaged_ids[["file", "row", "id"]].to_numpy()]


def test_dates_and_rounded_numbers_are_told_from_honest_ids():
    rounded = ["1.2E+11", "1,23457E+11", "1e+16"]
    expected = dict.fromkeys(DATES, "date") | dict.fromkeys(rounded, "rounded")
    assert damage([*DATES, *HONEST, *rounded]) == expected


def test_a_workbooks_dates_and_times_are_an_error(study, tmp_path):
    book = openpyxl.Workbook()
    moments = [date(2021, 3, 1), datetime(2021, 3, 1, 4), time(3, 21), timedelta(hours=27)]
    for cell in ["patient", "3-21", *moments]:
        book.active.append([cell])
    book.save(tmp_path / "t.xlsx")
    audit = study.make(path="t.xlsx").audit()
    reported = cases(audit, "id made into a date")
    assert reported[0] == "t.xlsx row 3: the id '2021-03-01' looks like a date or a time"
    assert len(reported) == 4
    assert "id made into a date" in [error.check for error in audit.errors]


def test_every_id_column_of_every_table_is_checked(study):
    study.write("u.csv", "patient,idh\nP1,WT\nApr-21,WT\n1.2E+11,WT")
    table = "patient,slide,sample id,received\nP1,01/03/2021,1-Mar,2021-05-06"
    assert found(study.make(table, join=[{"table": "u.csv"}], id_prefix="x")) == [
        ("t.csv", 2, "01/03/2021"),
        ("t.csv", 2, "1-Mar"),
        ("u.csv", 3, "Apr-21"),
        ("u.csv", 4, "1.2E+11"),
    ]
    study.write("map.csv", "patient,file\nP1,2-Mar\nMar-21,b")
    study.make("patient\nP1", match={"table": "map.csv"})
    assert found(study) == [("map.csv", 3, "Mar-21"), ("map.csv", 2, "2-Mar")]
    study.make("patient,Lab no\nP1,Mar-21", match="{Lab no} *")
    assert found(study) == [("t.csv", 2, "Mar-21")]


def test_a_joined_table_of_nothing_but_dates_names_the_cause(study):
    study.write("u.csv", "patient,idh\nMar-21,WT")
    with pytest.raises(InputError, match="made a date or a rounded number of 'Mar-21'"):
        study.make("patient\n3-21", join=[{"table": "u.csv"}]).assembly()


def test_ids_that_really_are_dates_have_a_way_on(study):
    table = "patient,slide\n2021-03-01,a\nP2,2021-03-02\n1.2E+11,c"
    study.make(table, ["a 2021-03-01.svs", "2021-03-02.svs"])
    assert [text for *_, text in found(study)] == ["2021-03-01", "1.2E+11"]
    assert found(study.make(table, dates_as_ids=True)) == [("t.csv", 4, "1.2E+11")]
    assert found(study.make(table, keep={"patient_id": "P2"})) == []


def test_the_patients_given_to_predict_are_checked(study):
    def patients(table):
        slides = [str(study.write(name, name)) for name in ("a.svs", "2021-03-02.svs")]
        listed = study.write("p.csv", table.encode("utf-16"))
        return [s.patient_id for s in new_slides(slides, None, features=False, patients=listed)]

    assert patients("slide,patient\na,Müller\n2021-03-02,3-21") == ["Müller", "3-21"]
    with pytest.raises(InputError, match="into dates: 'Mar-21' in row 2"):
        patients("slide,patient\na,Mar-21\n2021-03-02,3-21")
    with pytest.raises(InputError, match="into dates: '02/03/2021' in row 3"):
        patients("slide,patient\na,P1\n02/03/2021,P2")
