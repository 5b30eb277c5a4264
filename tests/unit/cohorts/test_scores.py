import pytest

from slidegate.errors import InputError
from tests.support.tables import cases, write_workbook

LMP1 = {"labels": "lmp1"}


def table(header, *rows):
    return "\n".join(
        [f"patient,slide,{header}", *(f"P{n:03},s{n:03},{r}" for n, r in enumerate(rows))]
    )


def labels(study, header, *rows, **keys):
    return study.make(table(header, *rows), study=LMP1, **keys).labels("lmp1")


def test_factors_score_and_class_each_give_the_label(study):
    wanted = ["negative", "positive", "negative", "positive", ""]
    assert labels(study, "Proportion,Intensity", "50,2", "51,2", "0,0", "100,3", ",") == wanted
    assert labels(study, "LMP1 score", "100", "101", "0", "300", "n/a") == wanted
    assert labels(study, "LMP1", "Low", "POSITIVE", "neg", "high", "") == wanted


def test_numbers_are_read_as_people_write_them(study):
    rows = ["80%,2+", '"50,5",Moderate', "33.333,strong", " 100 % ,weak", "0.5%,3.0"]
    assert labels(study, "proportion,intensity", *rows) == ["positive"] * 2 + ["negative"] * 3


def test_a_missing_factor_gives_a_label_only_where_the_other_decides_it(study):
    rows = [",1", ",2", "33,", "34,", "0,"]
    assert labels(study, "Proportion,Intensity", *rows) == [
        "negative",
        "",
        "negative",
        "",
        "negative",
    ]


def test_columns_can_be_named_and_rows_masked(study):
    columns = {"lmp1_proportion": "Cells", "lmp1_intensity": "Strength"}
    mask = [{"task": "lmp1", "where": {"patient_id": "P001"}, "reason": "Stain failed."}]
    found = labels(study, "Cells,Strength", "90,3", "900,3", columns=columns, mask=mask)
    assert found == ["positive", ""]


def test_one_factor_alone_is_refused(study):
    with pytest.raises(InputError, match="gives the intensity of 'lmp1', but not its proportion"):
        labels(study, "Cells,Intensity,H-score,LMP1", "90,3,,positive", "10,1,,")


def test_an_ordinal_scale_under_a_known_header_is_refused(study):
    allred = [f"{1 + number % 5},3" for number in range(10)]
    audit = study.make(table("Proportion score,Intensity", *allred), study=LMP1).audit()
    assert cases(audit, "numbers on another scale")


def test_every_pair_of_whole_factors_is_judged_by_its_product(study):
    pairs = [(proportion, intensity) for proportion in range(101) for intensity in range(4)]
    found = labels(study, "Proportion,Intensity", *(f"{p},{i}" for p, i in pairs))
    assert found == ["positive" if p * i >= 101 else "negative" for p, i in pairs]


def test_the_audit_names_each_fault_with_its_row(study):
    rows = ["60,2,120,positive", "101,2,,", "60,4,,", "<5,1,,", "90+,2,,", "60,2,180,"]
    rows += ["60,2,,negative", ",1,150,", "67,1.5,101,positive", "0.8,3,,", ",,301,"]
    audit = study.make(table("Proportion,Intensity,H-score,LMP1", *rows), study=LMP1).audit()

    def rows_of(check):
        return sorted(int(case.split()[2].rstrip(":")) - 2 for case in cases(audit, check))

    assert rows_of("number out of range") == [1, 2, 10]
    assert rows_of("not a number") == [3, 4]
    assert rows_of("score against its factors") == [5, 7]
    assert rows_of("class against its score") == [6]
    assert rows_of("numbers on another scale") == [9]
    assert "is 180, and its factors give 120" in cases(audit, "score against its factors")[0]


def test_a_clean_workbook_passes_and_its_columns_are_counted(study):
    write_workbook(
        study.workspace.folder / "t.xlsx", a=table("Proportion,Intensity", "60,2", "5,1")
    )
    audit = study.make(path="t.xlsx", study=LMP1).audit()
    assert not audit.errors
    assert not cases(audit, "column not found")
    assert audit.cohorts["a"].columns == {"lmp1": ["Proportion", "Intensity"]}
