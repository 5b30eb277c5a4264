"""A file that looks like a slide and cannot be read is named, and is in no readable one's way."""

from pathlib import PurePosixPath

import pytest

from slidegate.backends.s3 import S3Object
from slidegate.cohorts import manifest
from slidegate.cohorts.matching import slide_id_of
from slidegate.errors import InputError
from slidegate.inference.serving import _under
from slidegate.predicting.new_slides import new_slides
from slidegate.slides.formats import find_slides
from slidegate.steps.data import fetch
from slidegate.steps.data.sources import _pinned_slides, find_inputs, streamed
from tests.support.slides import problem_of, tissue, write_dicom
from tests.support.tables import cases, small_study

CHECK = "files that cannot be read"
REASONS = {
    "s1.vsi": "Olympus VSI",
    "s2.KFB": "KFBIO",
    "s3.isyntax": "iSyntax",
    "s4.svs.partial": "unfinished",
    "s5.ome.tif.0a1b2c3d.partial": "unfinished",
    "s6.ndpi.zip": "Unpack",
    "s7.ome.zarr": "Zarr",
    "s8.svs.XyZ-123.part": "unfinished",
}
FILES = [
    *(name for name in REASONS if "zarr" not in name),
    *("s7.ome.zarr/0/0", "s7.ome.zarr/labels/x.png", "_s1_/stack1/preview.jpg", "notes.zip"),
    *("a.vsi", "_a_/stack1/frame.tif", "a.ome.tif", "b.svs", "b.svs.crdownload", "site.pt/c.svs"),
]
FOUND = ["a.ome.tif", "b.svs", *REASONS, "site.pt/c.svs"]


@pytest.fixture
def study(tmp_path):
    return small_study(tmp_path)


def table(*slides):
    return "patient,slide\n" + "".join(f"P{n},{slide}\n" for n, slide in enumerate(slides))


def names(paths, root):
    return [path.relative_to(root).as_posix() for path in paths]


def test_they_are_listed_without_twins_or_companions_and_say_why(study, tmp_path):
    study.make(slides=FILES)
    assert names(find_slides(root := tmp_path / "slides"), root) == FOUND
    for name, reason in REASONS.items():
        assert slide_id_of(name) == name[:2]
        assert find_slides(root / name) == [root / name]
        assert problem_of(root / name).startswith(f"unsupported: {name} is")
        assert reason in problem_of(root / name)


def test_a_bucket_lists_the_same_and_downloads_none_of_them():
    keys = [*FILES, "x/IM0001", "x/1.2.840.7", "x/DICOMDIR", "README"]
    slides = _pinned_slides([S3Object(f"s3://b/{key}", 9, "etag", "") for key in keys], "s3://b/")
    assert list(slides) == [*FOUND, "x"]
    assert [file.file for file in slides["x"]] == ["x/IM0001", "x/1.2.840.7"]
    assert len({slides[name][0].checksum for name in REASONS}) == len(REASONS)
    for name, reason in REASONS.items():
        with streamed(None, "s3://b", name, slides[name]) as path:
            assert reason in problem_of(path)


def test_the_audit_names_each_and_hashes_none(study, monkeypatch):
    hashed, digest = [], manifest.file_digest
    monkeypatch.setattr(manifest, "file_digest", lambda p, k: hashed.append(p.name) or digest(p, k))
    failed = {"e1.svs": b"", "e2.svs": b"", "e3.ndpi": bytes(999), "e4.tif": b"\n<!DOCTYPE html>"}
    for name, content in failed.items():
        study.write(f"slides/{name}", content)
    rows = table("a.vsi", "b", "s1", "s2", "s4.svs", "s5", "s6", "s7", *failed)
    audit = study.make(rows, [*FILES, "raw/b.kfb"]).audit()
    named = {case.split()[1]: case for case in cases(audit, CHECK)}
    assert set(named) == {*REASONS, *failed}
    assert all(reason in named[name] for name, reason in REASONS.items())
    assert not audit.errors
    assert not cases(audit, "rows without slides")
    assert sorted(hashed) == ["a.ome.tif", "b.svs"]


def test_by_patient_an_export_stands_for_its_original_but_not_for_anothers(study):
    files = ["raw/P1_a.vsi", "export/P1_a.svs", "raw/P1_b.vsi", "raw/P2_a.vsi"]
    assert study.make("patient\nP1\nP2\n", files).matches() == [
        ("P1", "export/P1_a.svs"),
        ("P1", "raw/P1_b.vsi"),
        ("P2", "raw/P2_a.vsi"),
    ]


def test_a_preview_does_not_stand_for_the_file_that_a_row_names(study):
    assert study.make(table("a.vsi"), ["a.vsi", "a.jpg"]).matches() == [("P0", "a.vsi")]


def test_an_id_may_end_in_pt(study):
    assert study.make(table("7.PT"), ["7.PT.svs"]).matches() == [("P0", "7.PT.svs")]


def test_predict_names_them_and_keeps_the_readable_slides_ids(study, tmp_path):
    study.make(slides=["a.svs", "a.svs.part", "b.vsi", "c.jpg", "c.kfb", "x/d.svs", "y/d.vsi"])
    patients = study.write("p.csv", table("a", "c", "d"))
    slides = new_slides([str(tmp_path / "slides")], None, features=False, patients=patients)
    found = {PurePosixPath(s.file.name).name: (s.slide_id, s.patient_id) for s in slides}
    assert list(found) == ["a.svs", "b.vsi", "c.jpg", "c.kfb", "d.svs", "d.vsi"]
    assert [found[name] for name in ("a.svs", "b.vsi", "c.jpg", "d.svs")] == [
        *[("a", "P0"), ("b", "b"), ("c", "P1"), ("d", "P2")]
    ]
    assert len({slide.slide_id for slide in slides}) == len(slides)


def test_fetch_does_not_take_an_unfinished_file_for_the_slide(study):
    study.write("urls.txt", "http://127.0.0.1:1/a.svs\nhttp://127.0.0.1:1/b.svs\n")
    source = {"source": "urls", "list": "urls.txt"}
    context = study.make(table("a", "b"), ["a.svs.partial", "b.svs"], fetch=source).context()
    result = fetch.fetch(context, only=None, limit=None, dry_run=True, workers=1).cohorts["a"]
    assert (result.present, result.planned) == (1, 1)


def test_feature_files_are_found_through_links_and_damaged_ones_are_named(study, tmp_path):
    study.write("elsewhere/c.h5", "c")
    for name in ("h5_files/a.h5", "pt_files/a.pt", "pt_files/b.pt"):
        study.write(f"features/{name}", name)
    (tmp_path / "features/linked").symlink_to(tmp_path / "elsewhere")
    found = names(find_inputs(tmp_path / "features", features=True), tmp_path / "features")
    assert found == ["h5_files/a.h5", "linked/c.h5", "pt_files/b.pt"]
    cohort = {"role": "external", "table": "t.csv", "features": {"path": "features"}}
    audit = study.make(table("a", "b", "c"), study={"cohorts": {"a": cohort}}).audit()
    assert len(cases(audit, "feature files that cannot be used")) == 3
    assert not audit.errors


def test_a_server_checks_the_folder_of_dicom_without_a_suffix(tmp_path):
    inside, outside = write_dicom(tmp_path, tissue(64, 64), 0.5)
    (root := tmp_path / "root").mkdir()
    inside.rename(root / "IM1")
    assert _under(root, "IM1") == root / "IM1"
    (root / "IM2").symlink_to(outside)
    with pytest.raises(InputError, match="leads outside"):
        _under(root, "IM1")
