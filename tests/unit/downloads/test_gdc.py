import hashlib
from uuid import UUID

import pytest

from slidegate.cohorts.tables import read_table
from slidegate.downloads import gdc
from slidegate.downloads.planning import plan_downloads
from slidegate.errors import InputError, SlidegateError
from slidegate.study.sources import GdcSource
from tests.support.http import Reply, json_reply
from tests.support.shared import SHARED, needs_shared

BARCODES = [f"TCGA-AA-000{end}" for end in ["1-01Z-00-DX1", "1-01Z-00-DX10", *["2-01A-01-TS1"] * 2]]
BODIES = [b"II*\0" + bytes([number]) * 1000 for number in range(len(BARCODES))]
HITS = [
    {
        "file_id": str(UUID(int=number)),
        "file_name": f"{barcode}.{str(UUID(int=0xA0 + number)).upper()}.svs",
        "file_size": len(body),
        "md5sum": hashlib.md5(body).hexdigest(),
    }
    for number, (barcode, body) in enumerate(zip(BARCODES, BODIES, strict=True))
]
SLIDES = {barcode: barcode[:12] for barcode in [*BARCODES, "TCGA-AA-0003-01Z-00-DX1"]}


def search(request):
    query = request.json
    filters = {
        each["content"]["field"]: each["content"]["value"] for each in query["filters"]["content"]
    }
    hits = [hit for hit in HITS if hit["file_name"][:12] in filters["cases.submitter_id"]]
    page = [
        {field: hit[field] for field in query["fields"].split(",")}
        for hit in hits[query["from"] :][: query["size"]]
    ]
    return json_reply({"data": {"hits": page, "pagination": {"total": len(hits)}}, "warnings": {}})


@pytest.fixture
def portal(site):
    site.routes = {f"/data/{hit['file_id']}": body for hit, body in zip(HITS, BODIES, strict=True)}
    site.routes["/files"] = search
    return site


def test_slides_are_looked_up_page_by_page_and_downloaded(portal, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(gdc, "PAGE_SIZE", 3)
    portal.faults["/files"] = [lambda _: Reply(status=503)]
    plan = plan_downloads(GdcSource(endpoint=portal.url), SLIDES, tmp_path)

    assert [request.json["from"] for request in portal.requests] == [0, 0, 3]
    assert [slide.size for slide in plan.slides] == [1004, 1004]
    assert plan.unavailable["TCGA-AA-0002-01A-01-TS1"].startswith("ambiguous")
    assert plan.unavailable["TCGA-AA-0003-01Z-00-DX1"].startswith("not found")
    folder.fetch(plan)
    assert folder.visible() == {HITS[0]["file_name"]: BODIES[0], HITS[1]["file_name"]: BODIES[1]}


def test_an_id_with_the_uuid_picks_one_of_two_scans(portal, tmp_path):
    slides = {HITS[3]["file_name"].removesuffix(".svs"): "TCGA-AA-0002"}
    [slide] = plan_downloads(GdcSource(endpoint=portal.url), slides, tmp_path).slides
    assert (slide.name, slide.files[0].checksum.value) == (HITS[3]["file_name"], HITS[3]["md5sum"])


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (json_reply({"message": "unknown field"}, 400), "answered 400.*unknown field"),
        (Reply(b"<html>Maintenance</html>"), "unexpected answer.*Maintenance"),
        (json_reply({"data": {"hits": [], "pagination": {"total": 9}}}), "only 0 of 9"),
    ],
)
def test_a_failed_search_is_an_error_not_an_empty_plan(site, tmp_path, reply, cause):
    site.routes["/files"] = lambda _: reply
    with pytest.raises(SlidegateError, match=cause):
        plan_downloads(GdcSource(endpoint=site.url), SLIDES, tmp_path)


@pytest.mark.parametrize(
    ("header", "separator"),
    [
        ("id\tfilename\tmd5\tsize", "\t"),
        ("\ufeffGlioma slides;;;\n\nID;File Name;MD5;Size", ";"),
    ],
)
def test_a_manifest_gives_the_same_plan_offline(portal, tmp_path, header, separator):
    fields = ["file_id", "file_name", "md5sum", "file_size"]
    rows = [separator.join(str(hit[field]) for field in fields) for hit in HITS]
    (tmp_path / "manifest.txt").write_text("\n".join([header, *rows]), encoding="utf-8")
    plan = plan_downloads(GdcSource(endpoint=portal.url, manifest="manifest.txt"), SLIDES, tmp_path)
    assert portal.requests == []
    assert plan.slides == plan_downloads(GdcSource(endpoint=portal.url), SLIDES, tmp_path).slides


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("File ID\tFile Name\tCase ID\n", "no 'md5' column"),
        ("id\tfilename\tmd5\n7\ta.svs\t\n", "row 2: '7' is not the UUID"),
    ],
)
def test_a_bad_manifest_names_the_cause(site, tmp_path, text, cause):
    (tmp_path / "manifest.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        plan_downloads(GdcSource(endpoint=site.url, manifest="manifest.txt"), SLIDES, tmp_path)


@needs_shared
def test_the_real_manifest_has_the_diagnostic_slides(site):
    table = read_table(SHARED / "labels/m3c2/TCGA.xlsx", expect=["WSI_ID"])
    [manifest] = SHARED.glob("labels/gdc/gdc_manifest*")
    slides = dict(zip(table["WSI_ID"], table["Patient ID"], strict=True))
    plan = plan_downloads(GdcSource(endpoint=site.url, manifest=manifest), slides, SHARED)
    assert [slide.slide_id for slide in plan.slides] == [each for each in slides if "-DX" in each]
    assert (len(plan.slides), len(plan.unavailable)) == (1234, 2617 - 1234)
