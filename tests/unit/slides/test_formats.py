import subprocess
import sys
from pathlib import PurePath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidegate.slides.formats import SLIDE_SUFFIXES, find_slides, slide_files, slide_name
from tests.support.slides import tissue, write_dicom


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return [root / name for name in names]


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("W4-1-1-F.2.02.jpg", "W4-1-1-F.2.02"),
        ("test3-TRITC 2 (560).ndpi", "test3-TRITC 2 (560)"),
        ("007.SVS", "007"),
        ("a.ome.tif", "a"),
        ("1.2.840.0010", "1.2.840.0010"),
    ],
)
def test_names_keep_dots_spaces_and_zeros(file, name):
    assert slide_name(PurePath("folder", file)) == name


@given(st.text("0a .-", min_size=1), st.sampled_from(sorted(SLIDE_SUFFIXES)))
def test_a_name_is_whatever_stands_before_the_suffix(name, suffix):
    assert slide_name(PurePath(name + suffix)) == name


def test_search_is_recursive_and_sorted_and_skips_hidden_names(tmp_path):
    slides = touch(tmp_path, "a/deep/1.ndpi", "b.SVS")
    touch(tmp_path, "._b.SVS", ".trash/c.svs", "notes.txt")
    assert find_slides(tmp_path) == slides
    assert find_slides(slides[1]) == slides[1:]
    assert find_slides(tmp_path / "absent") == []


def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "store/a.svs", "cohort/b.svs")
    (tmp_path / "cohort/link").symlink_to(tmp_path / "store")
    (tmp_path / "store/back").symlink_to(tmp_path / "cohort")
    assert find_slides(tmp_path / "cohort") == [
        tmp_path / "cohort/b.svs",
        tmp_path / "cohort/link/a.svs",
    ]


def test_a_mirax_data_folder_belongs_to_its_slide(tmp_path):
    files = touch(tmp_path, "a.1.mrxs", "a.1/Data0000.dat", "a.1/Slidedat.ini", "a.1/preview.jpg")
    assert find_slides(tmp_path) == files[:1]
    assert slide_files(files[0]) == files


def test_a_dicom_series_is_one_slide(tmp_path):
    pixels = tissue(64, 64)
    alone = write_dicom(tmp_path / "case.01", pixels, 0.5)
    first, second = (write_dicom(tmp_path / "mixed", pixels, 0.5, series=n) for n in (2, 3))
    assert find_slides(tmp_path) == [tmp_path / "case.01", first[0], second[0]]
    assert slide_files(tmp_path / "case.01") == alone
    assert slide_files(second[0]) == second


def test_listing_slides_imports_nothing_heavy():
    code = "import sys, slidegate.slides.formats, slidegate.slides.problems; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "cv2", "openslide", "pydicom"} & set(loaded)
