import re

import pytest

from slidegate.cohorts.labels import patient_labels
from slidegate.cohorts.tables import load_csv, read_table
from slidegate.study.setup import create_study
from slidegate.study.yaml_text import parse_yaml
from tests.support.shared import SHARED, needs_shared
from tests.support.tables import cases, cohort, small_study

pytestmark = needs_shared
AUTHORS, PORTAL = SHARED / "labels/m3c2", SHARED / "labels/cbioportal"
TCGA = str(AUTHORS / "TCGA.xlsx")
DIAGNOSES = ["glioblastoma", "astrocytoma_high", "astrocytoma_low", "oligodendroglioma"]


def diagnoses(labels):
    counts = patient_labels(labels, ["diagnosis"])["diagnosis"].value_counts()
    return [counts.get(name, 0) for name in [*DIAGNOSES, ""]]


def subjects(audit, check, pattern):
    return {re.search(pattern, case)[0] for case in cases(audit, check)}


def preset(study, name):
    create_study(study.workspace, name, AUTHORS)
    return study


@pytest.fixture(scope="module")
def tcga(tmp_path_factory):
    labels = {
        "base": "who2021-glioma",
        "tasks": {"mgmt": {"classes": ["unmethylated", "methylated"]}},
    }
    study = small_study(tmp_path_factory.mktemp("tcga"))
    return study.make(path=TCGA, study={"labels": labels}).assembly()


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    cohorts = {
        "tcga": cohort(TCGA, role="internal"),
        "cptac": cohort(str(AUTHORS / "CPTAC.xlsx"), role="internal"),
        "ivygap": cohort(str(AUTHORS / "IvYGAP.xlsx")),
    }
    return small_study(tmp_path_factory.mktemp("bare")).make(study={"cohorts": cohorts}).audit()


def test_tcga_counts_with_homozygous_deletions_only(tcga):
    assert diagnoses(tcga.labels) == [498, 47, 224, 166, 0]


def test_the_authors_rule_gives_their_diagnosis_for_every_slide(study):
    labels = study.make(path=TCGA, values={"cdkn": "gistic_any_loss"}).assembly().labels
    theirs = read_table(AUTHORS / "TCGA.xlsx", expect=["WSI_ID"]).set_index("WSI_ID")["DiagSim"]
    assert diagnoses(labels) == [498, 118, 153, 166, 0]
    assert list(labels["diagnosis"]) == [DIAGNOSES[int(n)] for n in theirs[labels["slide_id"]]]


def test_mgmt_is_a_fourth_marker_without_code(tcga):
    counts = tcga.labels["mgmt"].value_counts().to_dict()
    assert counts == {"methylated": 1513, "unmethylated": 706, "": 398}


def test_every_tcga_slide_has_a_hospital(tcga):
    assert (tcga.attributes["stratum_hospital"] != "").all()


def test_the_cbioportal_files_agree_with_the_authors_table(study, tcga):
    join = [{"table": str(PORTAL / "tcga-cna-part1.txt"), "take": "CDKN2A"}]
    study.make(path=str(PORTAL / "lgggbm_tcga_pub_clinical_data.tsv"), join=join)
    labels = study.assembly().labels
    theirs = patient_labels(tcga.labels, ["idh", "codel"])
    assert len(theirs) == 935
    assert patient_labels(labels, ["idh", "codel"]).loc[theirs.index].equals(theirs)
    assert set(labels["cdkn"]) == {"", "retained", "deleted"}


def test_cbioportals_download_format_joins_samples_to_patients(study):
    join = [{"table": str(PORTAL / "data_clinical_patient.txt"), "take": "SEX"}]
    labels = {"tasks": {"sex": {"classes": ["female", "male"]}}}
    study.make(path=str(PORTAL / "data_clinical_sample.txt"), join=join, study={"labels": labels})
    assert set(study.labels("sex")) == {"female", "male"}


def test_a_bare_study_counts_slides_and_patients(bare):
    sizes = {name: (c.slides, c.patients) for name, c in bare.cohorts.items()}
    assert sizes == {"tcga": (2617, 935), "cptac": (172, 71), "ivygap": (622, 26)}
    assert [bare.cohorts[n].classes["idh"]["mutant"] for n in ("cptac", "ivygap")] == [4, 1]
    assert bare.cohorts["ivygap"].classes["cdkn"]["unknown"] == 26


def test_a_bare_study_reports_each_known_fault(bare):
    assert subjects(bare, "normal tissue", r"TCGA-\S+") == {"TCGA-74-6573-11A-01-TS1"}
    assert len(cases(bare, "recurrence")) == 29
    impossible = subjects(bare, "impossible combination", r"(?<=: )\S+")
    assert impossible == {"C3L-03405", "C3N-02255", "C3L-03968", "W2"}
    assert subjects(bare, "copy numbers disagree", r"C3\S+") == {"C3N-02783"}
    assert subjects(bare, "not GISTIC", r".*'") == {"CPTAC.xlsx: 'CDKN2A'", "CPTAC.xlsx: 'CDKN2B'"}


def test_ivygap_cannot_support_an_auroc_rule(bare):
    scarce = "\n".join(cases(bare, "too few patients for AUROC"))
    assert "ivygap: 1 mutant patient cannot support an AUROC rule on idh" in scarce
    assert re.search("ivygap: 1 astrocytoma_high patient.* on diagnosis", scarce)


@pytest.mark.parametrize(
    ("name", "more", "cptac_cdkn"),
    [("glioma", set(), [0, 0, 71]), ("glioma-paper", {"rule cannot pass"}, [24, 43, 4])],
)
def test_the_presets_handle_the_known_faults(study, name, more, cptac_cdkn):
    audit = preset(study, name).audit()
    usual = {"recurrence", "rows without slides", "too few patients for AUROC"}
    assert {finding.check for finding in audit.findings} == usual | more
    assert list(audit.cohorts["cptac"].classes["cdkn"].values()) == cptac_cdkn
    assert len(load_csv(study.workspace.labels)) == 2617 - 1 + 172 + 622


def test_masking_cptacs_losses_is_an_error_whose_remedy_works(study):
    settings = parse_yaml(preset(study, "glioma").workspace.study_file.read_bytes(), "study")
    cptac = settings["cohorts"]["cptac"]
    cptac["values"] = {"cdkn": "loss_or_none"}
    cptac["mask"][1:] = [
        {"task": "cdkn", "where": {"patient_id": "C3N-02783"}, "reason": "Slides disagree."},
        {"task": "cdkn", "where": {"CDKN2A": -1}, "reason": "Any loss."},
    ]
    [error] = study.make(study=settings).audit().errors
    assert re.fullmatch(r"cptac: .* cdkn from 4\d deleted .* the retained ones", error.cases[0])
    cptac["mask"][2:] = parse_yaml(re.search("`(- .*?)`", error.remedy)[1], "remedy")
    audit = study.make(study=settings).audit()
    assert (audit.errors, audit.cohorts["cptac"].classes["cdkn"]["unknown"]) == ([], 71)


def test_the_gistic_join_that_the_preset_offers_tells_the_losses_apart(study):
    text = preset(study, "glioma").workspace.study_file.read_text()
    text = re.sub(r" +- task: cdkn\n +reason: .*\n", "", text.replace("# join:", "join:"))
    study.write("study.yaml", text)
    study.write("tables/cptac-cna.txt", (PORTAL / "CPTAC_CNA_part1.txt").read_bytes())
    assert study.audit().errors == []

    table = read_table(AUTHORS / "CPTAC.xlsx", expect=["Patient ID"])
    losses = table.loc[table["CDKN2A"] == "-1", "Patient ID"].unique()
    cdkn = patient_labels(load_csv(study.workspace.labels), ["cdkn"])["cdkn"]
    assert cdkn[losses].value_counts().to_dict() == {"deleted": 37, "retained": 7}


@pytest.mark.parametrize(
    ("name", "slides", "counts"),
    [("internal", 721, [222, 15, 105, 75, 55]), ("external", 163, [68, 6, 33, 36, 14])],
)
def test_glioma_regions_counts_and_files(study, name, slides, counts):
    folder = SHARED / "glioma-regions" / name
    study.make(study={"cohorts": {"a": cohort(f"{folder}.csv", slides=str(folder))}})
    assembly = study.assembly()
    assert diagnoses(assembly.labels) == counts
    assert assembly.slides["path"].nunique() == len(assembly.slides) == slides
    assert assembly.strays["listed"].all()
