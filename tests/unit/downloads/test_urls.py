import hashlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from slidegate.downloads.listings import plan_by_name
from slidegate.downloads.plan import RemoteFile
from slidegate.downloads.planning import plan_downloads
from slidegate.errors import InputError
from slidegate.study.sources import SlideSource, UrlSource

SLIDE = b"II*\0" + bytes(2000)
HOST = "http://127.0.0.1"


@pytest.fixture
def plan(tmp_path):
    def from_list(text, *slide_ids, **settings):
        (tmp_path / "urls.csv").write_text(text, encoding="utf-8")
        source = TypeAdapter(SlideSource).validate_python(
            {"source": "urls", "list": "urls.csv", **settings}
        )
        return plan_downloads(source, dict.fromkeys(slide_ids, "patient"), tmp_path)

    return from_list


@pytest.mark.parametrize("header", ["", "url\r\n"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_list_saved_by_notepad_keeps_its_accents(tmp_path, header, encoding):
    (tmp_path / "urls.txt").write_bytes(f"{header}{HOST}/Müller.svs\r\n".encode(encoding))
    result = plan_downloads(UrlSource(list="urls.txt"), {"Müller": "patient"}, tmp_path)
    assert [slide.name for slide in result.slides] == ["Müller.svs"]


def test_a_bare_list_is_matched_by_file_name(plan):
    names = ["W4-1-1-F.2.02.jpg", "H21%20A2.ome.tif?token=a,b", "twice.svs", "x/twice.svs", "a.txt"]
    text = "\ufeff# my slides\r\n\r\n" + "".join(f"{HOST}/{name}\r\n" for name in names + names[:1])
    result = plan(text, "W4-1-1-F.2.02", "W4-1-1-F.2", "h21 a2", "twice", "a")
    assert [(slide.name, slide.size) for slide in result.slides] == [
        ("W4-1-1-F.2.02.jpg", None),
        ("h21 a2.ome.tif", None),
    ]
    assert result.unavailable == {
        "W4-1-1-F.2": "not found in urls.csv",
        "twice": "ambiguous: urls.csv has 2 matches (twice.svs, twice.svs)",
        "a": "not found in urls.csv",
    }


def test_a_table_gives_names_sizes_and_checksums(plan, site, folder):
    site.routes = dict.fromkeys(["/files/1", "/files/2.svs", "/files/3.svs"], SLIDE)
    md5, sha256 = hashlib.md5(SLIDE).hexdigest(), hashlib.sha256(SLIDE).hexdigest()
    text = (
        "Our slides;;;\n\nName;URL;Size;Checksum\n"
        f"a.svs;{site.url}/files/1;2.004;{sha256.upper()}\n"
        f"b;2.svs;2004.0;md5:{md5}\n"
        f"c;3.svs;;{'0' * 64}\n"
    )
    result = plan(text, "a", "b", "c", endpoint=f"{site.url}/files")
    assert [slide.size for slide in result.slides] == [2004, 2004, None]
    assert site.requests == []

    a, _, c = folder.fetch(result)
    assert a.md5_by_file == {folder.path / "a.svs": md5}
    assert f"its sha256 is {sha256}" in c.reason
    assert folder.visible() == {"a.svs": SLIDE, "b.svs": SLIDE}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"url,size\n{HOST}/a.svs,3.85E+09\n", "row 2: the size '3.85E.09' is not a whole"),
        (f"url,md5\n{HOST}/a.svs,abc\n", "row 2: 'abc' is not an MD5"),
        ("url\na.svs\n", "row 2: .*Relative URLs need `endpoint`"),
        (f"{HOST}/a.svs\nfile:///a.svs\n", "line 2: .*not an http"),
        (f"{HOST}/download?id=1\n", "in a `name` column"),
        ("address\nsomewhere\n", "no column named url"),
    ],
)
def test_a_bad_list_names_the_cause(plan, text, cause):
    with pytest.raises(InputError, match=cause):
        plan(text, "a")


@pytest.mark.parametrize("size", ["3,846,321", "3 846 321", "3846321,00", "3.846321E+06"])
def test_sizes_as_spreadsheets_write_them(plan, size):
    assert plan(f"url;size\n{HOST}/a.svs;{size}\n", "a").slides[0].size == 3846321


def test_slides_that_cannot_be_stored_are_unavailable(plan):
    text = f"{HOST}/..%2Fa.svs\n{HOST}/b.svs\n{HOST}/c.mrxs\n"
    result = plan(text, "../a.svs", "b", "b.svs", "c")
    assert result.slides == []
    assert "not a plain file name" in result.unavailable["../a.svs"]
    assert "another slide id" in result.unavailable["b"]
    assert "MRXS" in result.unavailable["c"]


@given(st.lists(st.text("aB./\\\0", max_size=5), unique=True))
def test_every_planned_name_is_a_visible_child_of_the_folder(stems):
    files = [RemoteFile(f"{HOST}/{stem}", f"{stem}.svs") for stem in stems]
    slide_ids = list(dict.fromkeys(stems + [file.name for file in files[::2]]))
    result = plan_by_name(slide_ids, files, "the list")
    assert sorted([*result.unavailable, *(each.slide_id for each in result.slides)]) == sorted(
        slide_ids
    )
    for slide in result.slides:
        assert Path("/slides", slide.name).resolve().parent == Path("/slides").resolve()
        assert not slide.name.startswith(".")
