import pytest

from slidegate.errors import InputError
from tests.support.tables import cases

SLIDES = "slide,idh\nTCGA-02-0001-01Z-00-DX1,WT\nTCGA-02-0001-02Z-00-DX1,WT"


def joined(study, table, other, **keys):
    study.write("cna.txt", other.replace(",", "\t"))
    return study.make(table, join=[{"table": "cna.txt"} | keys])


def test_a_join_by_patient_reads_sample_barcodes(study):
    joined(study, SLIDES, "SAMPLE_ID,CDKN2A\nTCGA-02-0001-01,-2\nTCGA-02-0001-02,NP")
    assert study.labels("cdkn") == ["deleted", "deleted"]


def test_a_join_by_sample_tells_a_recurrence_from_the_primary(study):
    joined(study, SLIDES, "SAMPLE_ID,CDKN2A\nTCGA-02-0001-02,-2\nTCGA-02-0001-01,0", by="sample")
    assert study.labels("cdkn") == ["retained", "deleted"]


def test_normal_tissue_never_labels_a_patient(study):
    joined(study, SLIDES, "SAMPLE_ID,CDKN2A\nTCGA-02-0001-01,NP\nTCGA-02-0001-10,0")
    assert study.labels("cdkn") == ["", ""]


def test_the_audit_names_conflicting_and_absent_rows_of_a_joined_table(study):
    audit = joined(study, "patient\nP1\nP2", "patient,CDKN2A\np1,0\nP1,-2\nP-2,0").audit()
    [conflict] = cases(audit, "value outside the vocabulary")
    assert conflict.startswith("cna.txt row 2: '0 (row 2) or -2 (row 3)'")
    assert cases(audit, "rows without a joined row") == [
        "t.csv row 3: cna.txt has no row for patient P2"
    ]


def test_keep_chooses_among_the_studies_of_one_file(study):
    joined(
        study, "patient\nP1", "STUDY_ID,SAMPLE_ID,CDKN2A\nx,P1,0\ny,P1,-2", keep={"study_id": "y"}
    )
    assert study.labels("cdkn") == ["deleted"]


def test_rows_are_not_chosen_by_a_conflicting_cell(study):
    study.write("u.csv", "patient,material\nP1,ffpe\nP1,frozen\nP2,ffpe")
    study.make("patient\nP1\nP2", join=[{"table": "u.csv"}], keep={"material": "ffpe"})
    with pytest.raises(InputError, match="disagree on 'material'"):
        study.assembly()


def test_a_label_in_both_tables_needs_take(study):
    tables = ("patient,CDKN2A\nP1,0", "patient,CDKN2A\nP1,-2")
    with pytest.raises(InputError, match="both have 'CDKN2A'"):
        joined(study, *tables).assembly()
    assert joined(study, *tables, take="cdkn2a").labels("cdkn") == ["deleted"]


def test_tables_with_no_id_in_common_are_an_error(study):
    with pytest.raises(InputError, match=r"shares no patient.*It has Q1; the cohort has P1"):
        joined(study, "patient\nP1", "patient,CDKN2A\nQ1,0").assembly()
