import pytest

from slidegate.errors import InputError
from tests.support.tables import cohort


def test_a_diagnosis_is_given_only_when_the_known_values_decide_it(study):
    expected = {
        "WT,,,": "glioblastoma",
        "mutant,codel,,": "oligodendroglioma",
        "mutant,intact,-2,": "astrocytoma_high",
        "mutant,intact,,yes": "astrocytoma_high",
        "mutant,intact,-1,no": "astrocytoma_low",
        "mutant,intact,,no": "",
        "mutant,,-2,yes": "",
        ",intact,0,no": "",
    }
    rows = "\n".join(f"P{n},{row}" for n, row in enumerate(expected))
    study.make(f"patient,idh,codel,cdkn,nmp\n{rows}")
    assert study.labels("diagnosis") == list(expected.values())


def test_equivocal_and_untested_are_unknown(study):
    words = ["Equivocal", "not tested", "NAN", "N/A", "[Not Available]", "NP"]
    study.make("patient,idh\n" + "\n".join(f"P{n},{word}" for n, word in enumerate(words)))
    assert list(study.assembly().readings["meaning"]) == [""] * len(words)


def test_a_deletion_in_either_gene_counts_and_an_untested_gene_leaves_doubt(study):
    study.make("patient,CDKN2A,CDKN2B\n1,-2,0\n2,,-2\n3,-1,0\n4,0,")
    assert study.labels("cdkn") == ["deleted", "deleted", "retained", ""]


@pytest.mark.parametrize(
    ("coding", "cells"),
    [
        ("gistic", (-1, -2)),
        ("gistic_any_loss", (0, -1)),
        ("loss_or_none", (1, -1)),
        ("copies", (1, 0)),
    ],
)
def test_a_cohort_names_its_cdkn_coding(study, coding, cells):
    study.make("patient,CDKN2A\n1,{}\n2,{}".format(*cells), values={"cdkn": coding})
    assert study.labels("cdkn") == ["retained", "deleted"]


def test_a_column_that_asks_for_homozygous_deletion_holds_yes_or_no(study):
    study.make("patient,CDKN2A/B homozygous deletion\n1,0\n2,1\n3,Yes")
    assert study.labels("cdkn") == ["retained", "deleted", "deleted"]


def test_a_cohort_declares_its_own_headers_and_words(study):
    study.make(
        "Nr,Befund\n1,mutiert\n2,WT\n3,offen",
        columns={"patient_id": "Nr", "idh": "Befund"},
        values={"idh": {"mutant": "mutiert", "unknown": "offen"}},
    )
    assert study.labels("idh") == ["mutant", "wildtype", ""]


def test_nmp_itself_comes_before_the_grade_and_a_plain_grade_is_not_used(study):
    assert study.make("patient,NMP,2016 grade\n1,no,G4").labels("nmp") == ["absent"]
    assert study.make("patient,WHO grade\n1,4").labels("nmp") == [""]


@pytest.mark.parametrize("values", ["histological_grade", {"present": 4}])
def test_a_who_2021_grade_never_stands_in_for_nmp(study, values):
    study.make(
        "patient,WHO 2021 grade\n1,4", columns={"nmp": "WHO 2021 grade"}, values={"nmp": values}
    )
    with pytest.raises(InputError, match="molecular findings"):
        study.assembly()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"columns": {"idh": "IDH result"}}, "no column 'IDH result'. Did you mean 'IDH results'"),
        ({"values": {"nmp": "histological_grade"}}, "`values` for 'nmp'"),
        ({"values": {"codel": {"intact": "x", "codeleted": "X"}}}, "two meanings"),
        ({"keep": {"materal": "ffpe"}}, "Did you mean 'material'"),
        ({"keep": {"material": "fresh"}}, "no rows left"),
    ],
)
def test_a_declaration_that_does_not_fit_the_table_is_an_error(study, keys, message):
    with pytest.raises(InputError, match=message):
        study.make("patient,IDH results,codel,material\n1,WT,no,ffpe", **keys).assembly()


def test_a_study_declares_its_own_tasks(study):
    tasks = {
        "lmp1": {"classes": ["negative", "positive"], "values": {"negative": "-", "positive": "+"}}
    }
    study.make("patient,LMP1\n1,+\n2,-", study={"labels": {"tasks": tasks}})
    assert study.assembly().labels.iloc[:, 3:].to_dict("list") == {"lmp1": ["positive", "negative"]}


def test_keep_exclude_and_mask_apply_in_turn_and_are_counted(study):
    assembly = study.make(
        "patient,slide,material,idh\n1,a.svs,FFPE,WT\n1,b.svs,frozen,WT\n2,c.svs,ffpe,WT\n3,d.svs,ffpe,??",
        keep={"Material": "ffpe"},
        exclude=[{"where": {"slide_id": "c.svs"}, "reason": "folded"}],
        mask=[{"task": "idh", "where": {"patient_id": 3}, "reason": "unclear"}],
    ).assembly()
    assert assembly.labels[["slide_id", "diagnosis"]].to_numpy().tolist() == [
        ["a", "glioblastoma"],
        ["d", ""],
    ]
    assert [(d.action, d.slides) for d in assembly.decisions] == [
        ("keep only", 3),
        ("exclude", 1),
        ("mask idh", 1),
    ]
    assert list(assembly.readings["value"]) == ["WT"]


def test_a_hospital_has_one_spelling_across_cohorts(study):
    study.write("u.csv", "patient,hospital\n1,DUKE\n2,n/a")
    cohorts = {"a": cohort(), "b": cohort("u.csv", id_prefix="b-")}
    assembly = study.make("patient,centre\n1,Duke", study={"cohorts": cohorts}).assembly()
    assert list(assembly.attributes["stratum_hospital"]) == ["DUKE", "DUKE", ""]
    assert list(assembly.labels["patient_id"]) == ["1", "b-1", "b-2"]


def test_barcodes_give_patient_and_hospital(study):
    study.make("slide\ntcga-12-0001-01z-00-dx1\nTCGA-E1-0002-01Z-00-DX1")
    attributes = study.assembly().attributes
    assert list(attributes["patient_id"]) == ["TCGA-12-0001", "TCGA-E1-0002"]
    assert list(attributes["stratum_hospital"]) == ["Duke", "Duke"]
