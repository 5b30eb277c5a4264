"""Slides' and patients' names: who is who, and that text stays text."""

import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidegate.errors import InputError
from slidegate.evaluation.predictions import Decider
from slidegate.inference.results import disagrees, failed, patient_table, slide_table
from slidegate.predicting.new_slides import new_slides
from slidegate.predicting.results_folder import file_name
from tests.support.bags import GLIOMA
from tests.support.browser import chromium_page

SCRIPT = "<script>document.title=1"
IMAGE = '"><img src=x onerror=alert(1)>#?%41'
FORMULA = "=HYPERLINK(1)"


def patients_of(folder, names, table=None):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    if table:
        (folder / "table.csv").write_text(table)
    slides = new_slides(
        [str(folder)], None, features=False, patients=table and folder / "table.csv"
    )
    return {slide.slide_id: slide.patient_id for slide in slides}


def test_patients_come_from_barcodes_and_otherwise_each_slide_is_its_own(tmp_path):
    expected = {
        "TCGA-AB-0001-01Z-00-DX1": "TCGA-AB-0001",
        "tcga-ab-0001-01a-01-ts1": "TCGA-AB-0001",
        "TCGA-AB-0001-11A-01-TS1": "TCGA-AB-0001-11",
        "C3L-00001-21": "C3L-00001",
        "C3L-000012": "C3L-000012",
        "007": "007",
    }
    names = [f"{name}.svs" for name in expected] + ["p1/HE.svs", "p2/HE.svs"]
    assert patients_of(tmp_path, names) == expected | {"p1_HE": "p1_HE", "p2_HE": "p2_HE"}


def test_a_table_gives_the_patients(tmp_path):
    table = "Case;File name\n007;a.svs\n007;p1/HE\n8;p2/HE.svs\n9;absent\n10;\n"
    found = patients_of(tmp_path, ["a.svs", "p1/HE.svs", "p2/HE.svs"], table)
    assert found == {"a": "007", "p1_HE": "007", "p2_HE": "8"}


@pytest.mark.parametrize(
    ("names", "table", "complaint"),
    [
        (["a.svs", "b.svs"], "patient,slide\n1,a\n,b", r"no patient for .*b\.svs"),
        (["a.svs"], "patient,slide\n1,a\n2,a", "several patients"),
        (["x/a.svs", "y/a.svs"], "patient,slide\n1,a", "several files"),
        (["a.svs"], "slide\na", "needs the columns"),
        (["a.svs"], "patient,slide\n", "no patient for"),
        (["a.svs", "A.ndpi"], None, "share a slide id"),
        (["notes.txt"], None, "no slides in"),
    ],
)
def test_doubt_about_who_is_who_is_refused(tmp_path, names, table, complaint):
    with pytest.raises(InputError, match=complaint):
        patients_of(tmp_path, names, table)


def test_a_patient_is_decided_on_mean_probabilities_and_flagged_afresh():
    even = {name: [1 / len(t.classes)] * len(t.classes) for name, t in GLIOMA.learnt.items()}
    decider = Decider(scheme=GLIOMA, thresholds=even)
    chances = {name: pd.DataFrame([[0.9, 0.1]] * 2).to_numpy() for name in even}
    chances["idh"] = pd.DataFrame([[0.9, 0.1], [0.3, 0.7]]).to_numpy()
    chances["diagnosis"] = pd.DataFrame([[0.7, 0.1, 0.1, 0.1]] * 2).to_numpy()
    scores = decider.table(chances, pd.RangeIndex(2))
    scores = scores.assign(
        status="ok", unfamiliar=[True, False], disagrees=disagrees(decider, scores)
    )
    assert list(scores["disagrees"]) == [False, True]

    rows = [*scores.to_dict("records"), *[failed("unreadable", "Damaged.")] * 2]
    slides = slide_table(decider, "abcd", rows).assign(patient_id=list("pppq"))
    known, unknown = patient_table(decider, slides).to_dict("records")
    assert known["idh_mutant"] == pytest.approx(0.4)
    expected = {"slides": 3, "scored": 2, "idh": "wildtype", "unfamiliar": True, "disagrees": False}
    assert expected.items() <= known.items()
    assert (unknown["scored"], unknown["disagrees"]) == (0, None)
    assert pd.isna(unknown["idh"])


@given(st.text() | st.text("./\\a-\0", max_size=4), st.text(max_size=3))
def test_every_id_has_a_plain_file_name_of_its_own(slide_id, more):
    name = file_name(slide_id)
    assert not set(name) & set("/\\\0<>:")
    assert name[0] not in ".-"
    assert len(f"{name}.geojson".encode()) <= 255
    assert (file_name(slide_id + more) == name) == (more == "")


def test_hostile_names_stay_text_and_write_only_into_the_folder(model, small, tmp_path):
    given, out = tmp_path / "given", tmp_path / "deep/out"
    names = [SCRIPT, IMAGE, FORMULA, "..", "é" * 120]
    paths = [small(given / f"{name}.svs") for name in names]
    paths.append(given / "=<b>broken.svs")
    paths[-1].write_bytes(b"no slide")
    owners = ["../../up", "<script>document.title='x'</script>", "@SUM(1)", "-1+1", "+1", "p"]
    table = pd.DataFrame({"file": [path.name for path in paths], "patient": owners})
    table.to_csv(given / "patients.csv", index=False)
    before = set(tmp_path.rglob("*"))
    model.predict(
        [given / ".." / "given" / p.name for p in paths], out=out, patients=given / "patients.csv"
    )
    assert {p for p in set(tmp_path.rglob("*")) - before if not p.is_relative_to(out)} == {
        out.parent
    }

    for name in ("predictions.csv", "patient-predictions.csv"):
        cells = [cell for row in csv.reader((out / name).read_text().splitlines()) for cell in row]
        assert "'@SUM(1)" in cells
        assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
    assert pd.read_csv(out / "predictions.csv")["slide_id"][2] == f"'{FORMULA}"

    with chromium_page() as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        for name, owner in zip(names, owners, strict=False):
            page.goto((out / "predictions.html").as_uri())
            assert page.locator("script, img, td b").count() == 0
            page.get_by_role("link", name=name, exact=True).click()
            page.wait_for_load_state()
            assert page.title() == page.locator("h1").inner_text() == name
            assert f"Patient {owner}. For research use, not for diagnosis." in page.inner_text(
                "body"
            )
            assert page.locator("script").count() == 0
            widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert len(widths) > 2
            assert all(widths)
        assert all(url.startswith("data:") or url.endswith(".html") for url in asked)
