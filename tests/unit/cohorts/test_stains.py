import re

import pytest

from slidegate.cohorts.audit_stains import stain_suite
from slidegate.study.yaml_text import parse_yaml
from tests.support.tables import cases

TABLE = "patient,Lab no\nH21-123,L1\nP16,L2\nTCGA-HE-0001,L3"
PICTURE, OTHER, UNCLEAR = "label picture as a slide", "another stain", "stain unclear"


def suite(study, files=(), **keys):
    assembly = study.make(TABLE, files, **keys).assembly()
    return stain_suite(assembly, study.settings)


FINE = {
    "blocks": ["H21-123 A1 HE.svs", "H21-123 B2 H&E.svs", "H21-123_HE2.ndpi", "P16 H-E.svs"],
    "no stain named": ["H21-123.svs", "H21-123 frozen.svs", "P16_2 - 2021-03-04.ndpi"],
    "tcga": [f"TCGA-HE-0001-01A-01-{part}.svs" for part in ("DX1", "TS1", "BS1", "MSA")],
    "one immunostain": ["H21-123 A Ki67.svs", "H21-123 B Ki-67.svs", "P16 MIB1 IHC.svs"],
    "pictures only": ["H21-123 1.jpg", "H21-123 2.jpg", "P16.png"],
    "diagnosis in the name": ["H21-123 HE IDH1 mutant.svs", "P16 HE.svs"],
    "diagnosis as folder": ["HER2/H21-123.svs", "luminal/P16.svs"],
    "stain as a part of a word": ["H21-123 other.svs", "H21-123 upper.svs", "P16 Pascal.svs"],
}


@pytest.mark.parametrize("files", FINE.values(), ids=FINE)
def test_slides_of_one_stain_are_fine(study, files):
    assert suite(study, files).checks == []


@pytest.mark.parametrize(
    ("wanted", "unwanted", "fault"),
    [
        (["H21-123 HE.svs"], ["H21-123 Ki67.svs", "H21-123 HER2.svs"], OTHER),
        (["H21-123_HE_1.svs"], ["P16_GFAP.svs"], OTHER),
        (["H21-123.svs"], ["H21-123 CD34 A.svs", "H21-123 CD34 B.svs"], OTHER),
        (["H21-123 A.svs", "H21-123 B.svs"], ["H21-123 A PAS.svs"], OTHER),
        (["H21-123 HE.svs"], ["H21-123 NKX2.svs"], OTHER),
        (["H21-123.svs", "P16.svs"], ["H21-123 Calretinin.svs"], UNCLEAR),
        (["H21-123 A.svs"], ["H21-123 label.svs"], PICTURE),
        (["H21-123 Ki67.svs", "P16 Ki67.svs"], ["P16 p53.svs"], OTHER),
        (["HE/H21-123 1.svs"], ["Ki67/H21-123 2.svs"], OTHER),
        (["H21-123 A.svs"], ["H21-123_label.jpg", "H21-123_macro.png"], PICTURE),
        (["H21-123 A.svs"], ["H21-123 A.jpg"], PICTURE),
        (["H21-123 A.tif"], ["H21-123 A_Thumbnail.tif"], PICTURE),
        (["H21-123 A.jpg"], ["thumbnails/H21-123 t.jpg"], PICTURE),
        (["H21-123 HE.svs"], ["P16.svs", "H21-123 B2.svs"], UNCLEAR),
        (["H21-123 A.svs"], ["P16 HER2.svs"], UNCLEAR),
    ],
)
def test_other_files_are_named_and_the_remedy_leaves_just_them_out(study, wanted, unwanted, fault):
    found = suite(study, wanted + unwanted, id_prefix="x-")
    [check] = found.checks
    assert (check.name, check.severity == "warning") == (fault, fault == UNCLEAR)
    assert sorted(found.table["path"]) == sorted(unwanted)

    line = parse_yaml(re.search("`(.*?)`", check.remedy)[1], "remedy")
    study.make(**(line if isinstance(line, dict) else {"exclude": line}))
    assert sorted(path for _, path in study.matches() if path) == sorted(wanted)


def test_the_audit_stops_on_them(study):
    files = ["L1 HE.svs", "L1 Ki67.svs", "L1_label.jpg"]
    audit = study.make(TABLE, files, match="{Lab no}*").audit()
    assert [error.check for error in audit.errors] == [OTHER, PICTURE]
    assert cases(audit, OTHER) == [
        "t.csv row 2: L1 claims L1 Ki67.svs, whose stain seems not to be H&E"
    ]
    assert "`match: '{Lab no}* HE*'`" in audit.errors[0].remedy


def test_files_that_a_table_lists_may_be_of_several_stains(study):
    study.write("map.csv", "patient,file\nP16,P16 HE\nP16,P16 Ki67")
    assert suite(study, ["P16 HE.svs", "P16 Ki67.svs"], match={"table": "map.csv"}).checks == []
