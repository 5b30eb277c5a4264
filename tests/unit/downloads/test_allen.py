import io
import re

import pytest
from PIL import Image

from slidegate.downloads.planning import plan_downloads
from slidegate.errors import SlidegateError
from slidegate.study.sources import AllenSource
from tests.support.http import json_reply

QUERY = "/api/v2/data/query.json"


def section(number, failed=False):
    return {"id": 100 + number, "section_number": number, "failed": failed, "resolution": 0.495}


DATA_SETS = {
    "W4-1-1-F.2.02": [
        {"failed": True, "sub_images": [section(1), section(2)]},
        {"failed": False, "sub_images": [section(14), section(23), section(5), section(30, True)]},
    ]
}


def one_row_a_page(request):
    criteria, start = request.query["criteria"], int(request.query["start_row"])
    specimen = re.search(r"external_specimen_name\$eq'(.*?)'", criteria)[1]
    rows = DATA_SETS.get(specimen, []) if "treatments[name$eq'H&E']" in criteria else []
    return json_reply({"success": True, "total_rows": len(rows), "msg": rows[start : start + 1]})


def test_the_middle_section_stands_for_a_sub_block(site, folder, tmp_path):
    picture = io.BytesIO()
    Image.new("RGB", (64, 64), "pink").save(picture, "JPEG")
    site.routes = {QUERY: one_row_a_page, "/api/v2/image_download/114": picture.getvalue()}
    slides = {"W4-1-1-F.2.02": "W4", "W4-1-1-Z.9": "W4", "W4's block": "W4"}
    plan = plan_downloads(AllenSource(endpoint=site.url), slides, tmp_path)

    assert [(slide.size, slide.mpp) for slide in plan.slides] == [(None, 0.495)]
    assert list(plan.unavailable) == ["W4-1-1-Z.9", "W4's block"]
    assert [request.path for request in site.requests] == [QUERY] * 3
    folder.fetch(plan)
    assert folder.visible() == {"W4-1-1-F.2.02.jpg": picture.getvalue()}


def test_a_refused_query_is_an_error_even_with_status_200(site, tmp_path):
    site.routes[QUERY] = lambda _: json_reply({"success": False, "msg": "Data Access error"})
    with pytest.raises(SlidegateError, match=r"W4-1-1-A\.01: Data Access error"):
        plan_downloads(AllenSource(endpoint=site.url), {"W4-1-1-A.01": "W4"}, tmp_path)
