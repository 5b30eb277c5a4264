import shutil

import pytest

from slidegate.cohorts.tables import load_csv
from slidegate.errors import InputError
from slidegate.steps.preview import plan_run
from slidegate.steps.walk import run_through
from tests.support.tables import small_study

PATIENTS = [f"P{n:02}" for n in range(12)]
PARTS = dict(zip(PATIENTS, ["train"] * 8 + ["validation"] * 2 + ["test"] * 2, strict=True))
CLAM = ",train,val,test\n" + "".join(
    f"{n},P{n:02}-a,{f'P{n + 8:02}-b' * (n < 2)},{f'P{n + 10}-a.svs' * (n < 2)}\n" for n in range(8)
)
WAYS = {
    "patients": "Patient ID;Split\n"
    + "".join(f"{p.lower()};{v.title()}\n" for p, v in PARTS.items()),
    "slides": "slide,part\n"
    + "".join(f"{p}-b,{v[:3] if v[0] == 'v' else v}\n" for p, v in PARTS.items()),
    "CLAM": CLAM,
    "Patho-Bench": "case_id\tfold_0\n" + "".join(f"{p}\t{v}\n" for p, v in PARTS.items()),
    "CLAM's truth values": ",train,val,test\n"
    + "".join(
        f"{p}-a,{v == 'train'},{v == 'validation'},{v == 'test'}\n" for p, v in PARTS.items()
    ),
}


def lab(folder, split, patients=PATIENTS, positive=lambda n: n % 2):
    rows = [
        f"{p},{p}-{s},{positive(n)},{PARTS.get(p)},{n // 4}\n"
        for n, p in enumerate(patients)
        for s in "ab"
    ]
    slides = [f"{p}-{s}.svs" for p in patients for s in "ab"]
    table = "patient,slide,lmp1,published,cv\n" + "".join(rows)
    return small_study(folder).make(
        table, slides, {"labels": "lmp1", "split": split}, role="internal"
    )


def parts_of(study, fold="0"):
    study.versioned()
    run_through("split", study.context())
    table = load_csv(study.workspace.splits).query("fold == @fold")
    return dict(zip(table["patient_id"], table["part"], strict=True))


def test_a_split_is_read_as_people_and_clam_write_it(tmp_path):
    study = lab(tmp_path, {"table": "s.csv"})
    for text in WAYS.values():
        study.write("s.csv", text)
        assert parts_of(study) == PARTS
    assert parts_of(lab(tmp_path, {"column": "published"})) == PARTS


def test_folds_are_tested_in_turn_and_get_validation_patients(tmp_path):
    study = lab(tmp_path, {"column": "cv"})
    parts = parts_of(study, "1")
    assert [p for p in PATIENTS if parts[p] == "test"] == PATIENTS[4:8]
    assert set(parts.values()) == {"train", "validation", "test"}
    version = study.workspace.data_version()
    study.write("copy.csv", study.workspace.splits.read_bytes())
    assert parts_of(lab(tmp_path, {"table": "copy.csv"}), "1") == parts
    assert study.workspace.data_version() == version


def test_a_split_that_would_mislead_is_refused(tmp_path):
    study = lab(tmp_path, {"table": "s.csv"})
    for text, message in [
        (CLAM + "8,P10-b,,\n", r"a patient on two sides.*P10 \(test and train\)"),
        (CLAM.replace("P03-a", "P99-a"), "lacks 1 of the 12 internal patients: P03"),
        (WAYS["slides"].replace("test", "tets"), "holds 'tets'"),
        ("patient,split\nP01,0\nP02,1\n", "holds '0', '1'"),
        ("patient,split,fold\nP01,train,0\nP02,test,\n", "has both 'split' and 'fold'"),
        ("patient,part\n1,train\n", "It has 1, and the study has P00"),
        ("patient,age\nP01,3\n", "needs a column `part` or `fold`"),
    ]:
        study.write("s.csv", text)
        with pytest.raises(InputError, match=message):
            parts_of(study)
    study.write("s.csv", CLAM)
    with pytest.raises(InputError, match="P10, P11 are tested in several folds"):
        parts_of(lab(tmp_path, {"table": ["s.csv", "s.csv"]}))
    study.write("s.csv", CLAM.replace("P03-a", ""))
    assert "P03" not in parts_of(lab(tmp_path, {"table": "s.csv", "unlisted": "leave_out"}))


def test_a_study_remembers_its_split_and_keeps_an_edited_one(tmp_path):
    split = {"test": 0.25, "validation": 0.25}
    first = parts_of(lab(tmp_path, split))
    study = lab(tmp_path, split, [*PATIENTS[1:], "Q1", "Q2"], lambda n: int(n % 3 == 0))
    assert parts_of(study).items() >= first.items() - {("P00", first["P00"])}
    assert parts_of(lab(tmp_path, split)) == first

    shutil.rmtree(study.workspace.split_memory)  # As in a study of release 0.1.0.
    assert parts_of(lab(tmp_path, split, positive=lambda n: int(n < 5))) == first

    edited = study.workspace.splits.read_text().replace("test", "train", 1)
    study.workspace.splits.write_text(edited)
    assert "has been changed" in plan_run(study.settings, study.workspace).error
    with pytest.raises(InputError, match="has been changed since Slidegate wrote it"):
        parts_of(study)
    assert study.workspace.splits.read_text() == edited
    study.workspace.splits.unlink()
    assert parts_of(study) == first
