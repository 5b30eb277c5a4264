import pytest

from slidegate.cohorts.audit_masks import mask_suite

ROWS = [
    *["WT,no,-2,G4,0,x"] * 6,
    *["mutant,no,0,G2,2,y"] * 5,
    "mutant,no,-1,G2,2,x",
    "WT,yes,-2,G4,0,x",  # P12 cannot be both wildtype and codeleted.
    "WT,no,odd,G4,0,x",
]
TABLE = "\n".join(
    ["patient,idh,codel,CDKN2A,2016 grade,code,lab", *(f"P{n},{row}" for n, row in enumerate(ROWS))]
)


def mask(task, **where):
    return {"task": task, "where": where, "reason": "Why: unsure."}


def effects(study, *masks, table=TABLE):
    assembly = study.make(table, mask=list(masks)).assembly()
    return [(effect.task, list(effect.lost), effect.left) for effect in assembly.mask_effects]


def test_a_mask_without_where_covers_the_cohort(study):
    audit = study.make(TABLE, mask=[{"task": "cdkn", "reason": "Not GISTIC."}]).audit()
    assert audit.cohorts["a"].classes["cdkn"] == {"retained": 0, "deleted": 0, "unknown": 14}
    assert (audit.decisions[0].where, audit.decisions[0].slides) == ("cohort is a", 14)
    assert [error.check for error in audit.errors] == ["impossible combination"]


@pytest.mark.parametrize(
    ("masks", "expected"),
    [
        ([mask("cdkn", CDKN2A=-2)], ("cdkn", ["deleted"], ["retained"])),
        ([mask("cdkn", cdkn2a=0), mask("cdkn", cdkn2a=-1)], ("cdkn", ["retained"], ["deleted"])),
        ([mask("nmp", grade="G4")], ("nmp", ["present"], ["absent"])),
        ([mask("diagnosis", idh="mutant")], ("diagnosis", ["astrocytoma_low"], ["glioblastoma"])),
        ([mask("codel", idh="mutant")], ("diagnosis", ["astrocytoma_low"], ["glioblastoma"])),
        ([mask("idh", code=2)], ("idh", ["mutant"], ["wildtype"])),
        (
            [mask("idh", patient_id=[f"P{n}" for n in range(6, 12)])],
            ("idh", ["mutant"], ["wildtype"]),
        ),
    ],
)
def test_a_mask_that_picks_rows_by_their_label_is_found(study, masks, expected):
    assert effects(study, *masks) == [expected]


@pytest.mark.parametrize(
    "masks",
    [
        [mask("codel", idh="WT", codel="yes")],
        [mask("codel", codel="yes")],
        [mask("codel", patient_id="P12")],
        [mask("cdkn", CDKN2A="odd")],
        [mask("cdkn", CDKN2A=-1)],
        [mask("cdkn", CDKN2A=[-2, -1, 0])],
        [mask("idh", lab="x")],
        [mask("cdkn"), mask("cdkn", CDKN2A=-2)],
    ],
)
def test_masking_contradictions_odd_values_or_a_whole_laboratory_is_fine(study, masks):
    assert effects(study, *masks) == []


def test_one_doubtful_patient_can_be_masked_by_id_even_if_alone_in_a_class(study):
    table = "patient,idh\nP1,WT\nP2,WT\nP3,mutant"
    assert effects(study, mask("idh", patient_id="P3"), table=table) == []
    assert effects(study, mask("idh", idh="mutant"), table=table) != []


def test_a_score_is_a_tasks_own_value(study):
    table = "patient,LMP1 score\nP1,0\nP2,200"
    study.make(table, study={"labels": "lmp1"}, mask=[mask("lmp1", **{"LMP1 score": 200})])
    [effect] = study.assembly().mask_effects
    assert (effect.lost, effect.left) == ({"positive": 1}, ["negative"])


def test_one_class_left_is_an_error_and_several_a_warning(study):
    table = TABLE + "\nP20,mutant,yes,0,G2,3,y"
    masks = [mask("nmp", grade="G4"), mask("cdkn", CDKN2A="odd")]
    [check] = mask_suite(study.make(table, mask=masks).assembly()).checks
    assert check.severity == "error"
    assert "picks `grade: G4` by `- {task: nmp, reason: 'Why: unsure.'}`" in check.remedy
    [check] = mask_suite(study.make(table, mask=[mask("diagnosis", idh="WT")]).assembly()).checks
    assert check.severity == "warning"
