import html
import re

import pytest

from tests.support.tables import cases, cohort, small_study

MARKUP = "<script>x</script> $a $$b {c} {{d}} =1 &amp;"
INTERNAL = f"""\
patient,slide,idh,codel,CDKN2A,hospital,mpp
P1,twice,WT,,1,Duke,
P1,twice,WT,,1,,
P2,p2a,WT,,-1,,
P2,p2b,mutant,,-1,,
P3,p3,WT,codel,,,
P4,p4,{MARKUP},,,,40x
TCGA-02-0001,TCGA-02-0001-11A-01-TS1,WT,,,,
TCGA-02-0001,TCGA-02-0001-02A-01-TS1,WT,,,,
TCGA-02-0001,TCGA-02-0002-01A-01-TS1,WT,,,,
,nobody,WT,,,,
P-5,p5a,WT,,,,
p 05,p5b,WT,,,,
1.23457E+11,n/a,WT,,,,
Both,both1,WT,,,,
P6,copy1,WT,,,,
P7,two,WT,,,,
"""
EXTERNAL = "patient,slide,idh,hospital\nBoth,both2,WT,DUKE\nQ1,copy2,mutant,"


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    study = small_study(tmp_path_factory.mktemp("faulty"))
    study.write("u.csv", EXTERNAL)
    for name in ("copy1", "copy2"):
        study.write(f"slides/{name}.svs", "the same bytes")
    mask = [{"task": "nmp", "where": {"patient_id": ["P1", "Pl"]}, "reason": MARKUP}]
    settings = {
        "cohorts": {"a": cohort(role="internal", mask=mask), "b": cohort("u.csv")},
        "gate": [{"cohort": "b", "task": "idh", "metric": "auroc", "at_least": 0.7}],
        "evaluation": {"strata": ["scaner"]},
    }
    study.make(INTERNAL, ["two.svs", "old/two.svs", "stray.svs"], settings)
    return study.workspace, study.audit()


@pytest.mark.parametrize(
    ("severity", "check", "case"),
    [
        ("error", "duplicate slide id", "t.csv rows 2, 3: twice is listed"),
        ("error", "slides disagree", "t.csv rows 4, 5: the slides of P2 disagree on idh"),
        ("error", "impossible combination", "t.csv row 6: P3 is idh wildtype yet codel codeleted"),
        ("error", "value outside the vocabulary", f"t.csv row 7: '{MARKUP}' under 'idh'"),
        ("error", "implausible pixel size", "t.csv row 7: '40x'"),
        ("error", "normal tissue", "t.csv row 8: TCGA-02-0001-11A"),
        ("warning", "recurrence", "t.csv row 9: TCGA-02-0001-02A"),
        ("error", "slide of another patient", "t.csv row 10: the barcode TCGA-02-0002"),
        ("error", "missing patient id", "t.csv row 11:"),
        ("error", "patient id spelt two ways", "t.csv row 13: 'p 05'"),
        ("error", "id rounded by a spreadsheet", "t.csv row 14:"),
        ("error", "missing slide id", "t.csv row 14:"),
        ("error", "patient in two cohorts", "u.csv row 2: Both is in 'b'"),
        ("error", "identical files", "u.csv row 3: copy2 in 'b'"),
        ("error", "ambiguous slide", "t.csv row 17: two could be old/two.svs and two.svs"),
        ("error", "not GISTIC", "t.csv: 'CDKN2A' holds only -1, 1,"),
        ("error", "too few patients to train", "a: nmp has 0 absent patients"),
        ("warning", "rows without slides", "t.csv row 6: no file for p3"),
        ("warning", "slides without rows", "slides: no row for stray.svs"),
        ("warning", "hospital on both sides", "u.csv row 2: DUKE"),
        ("warning", "rule cannot pass", "b: 'b: idh auroc ≥ 0.7' rests on 1 wildtype patient"),
        ("warning", "choice without effect", "a: 'mask nmp' finds no row for: Pl"),
        ("warning", "column not found", "b: no column gives 'codel'"),
        ("warning", "column not found", "study.yaml: no column gives 'scaner'"),
    ],
)
def test_each_fault_is_reported_with_its_file_and_row(faulty, severity, check, case):
    _, audit = faulty
    assert any(found.startswith(case) for found in cases(audit, check)), cases(audit, check)
    assert {f.severity for f in audit.findings if f.check == check} == {severity}


def test_errors_leave_no_labels_to_train_on(faulty):
    workspace, _ = faulty
    assert not workspace.labels.exists()


def test_pages_load_nothing_and_run_nothing(faulty):
    pages = list((faulty[0].reports / "audit").glob("*.html"))
    assert len(pages) == 11
    for page in pages:
        text = page.read_text()
        assert "default-src 'none'" in text
        assert not re.search(r"<(script|link|img|iframe)\b|@import|url\(", text), page.name


@pytest.mark.parametrize("page", ["index.html", "values.html"])
def test_pages_name_the_check_and_the_row_and_keep_text_as_text(faulty, page):
    text = html.unescape((faulty[0].reports / "audit" / page).read_text())
    assert "value outside the vocabulary" in text
    assert f"t.csv row 7: '{MARKUP}' under 'idh'" in text


def test_a_sound_study_has_no_findings(study):
    rows = [f"P{n},s{n},{'WT,no,-2,yes' if n % 2 else 'mutant,yes,0,no'}" for n in range(10)]
    table = "\n".join(["patient,slide,idh,codel,cdkn,nmp", *rows])
    labels = {"base": "who2021-glioma", "skip": "diagnosis"}
    study.make(table, [f"s{n}.svs" for n in range(10)], {"labels": labels}, role="internal")
    assert study.audit().findings == []
    assert study.workspace.labels.read_text().splitlines()[:2] == [
        "cohort,patient_id,slide_id,idh,codel,cdkn,nmp,diagnosis",
        "a,P0,s0,mutant,codeleted,retained,absent,oligodendroglioma",
    ]


def test_a_given_diagnosis_must_fit_the_markers_and_zero_one_is_not_gistic(study):
    table = "patient,idh,CDKN2A,dx\nP1,WT,0,oligodendroglioma\nP2,,1,glioblastoma"
    audit = study.make(table, columns={"diagnosis": "dx"}).audit()
    assert [case[:11] for case in cases(audit, "label against the rules")] == ["t.csv row 2"]
    assert "holds only 0, 1" in cases(audit, "not GISTIC")[0]
