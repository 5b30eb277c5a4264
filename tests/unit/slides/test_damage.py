"""A bad file gives a status and a cause; a bad tile is dropped and the others stay right."""

import struct

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from slidegate.slides.problems import SlideProblem
from slidegate.slides.pyramid import shrink
from slidegate.slides.writing import write_slide
from tests.support.slides import (
    problem_of,
    read_all,
    set_tags,
    spoil_tile,
    tissue,
    worst_error,
    write_dicom,
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, pixels = tmp_path_factory.mktemp("files"), tissue(520, 300)
    write_slide(folder / "a.svs", pixels, 0.5, downsamples=[2])
    for name in ("a.jpg", "a.png"):
        Image.fromarray(pixels).save(folder / name)
    tifffile.imwrite(folder / "a.tif", pixels, rowsperstrip=64, compression="zlib")
    with tifffile.TiffWriter(folder / "a.ome.tif") as tiff:
        tiff.write(pixels, tile=(256, 256), compression="jpeg", subifds=1)
        tiff.write(shrink(pixels, 2), tile=(256, 256), compression="jpeg", subfiletype=1)
    write_dicom(folder, pixels, 0.5)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


NAMES = ["a.svs", "a.jpg", "a.png", "a.tif", "a.ome.tif", "1-1.dcm"]


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize(("downsamples", "threads"), [((), 1), ((4,), 3)])
def test_a_corrupt_tile_is_planned_but_not_read(tmp_path, direct, downsamples, threads):
    pixels = tissue(1536, 1024)
    write_slide(path := tmp_path / "a.svs", pixels, 0.5, downsamples=downsamples)
    spoil_tile(path, 6 + 1)
    plan, tiles, contexts = result = read_all(path, size=128, direct=direct, threads=threads)
    lost = [corner for row, corner in enumerate(plan.coords.tolist()) if row not in tiles]
    assert len(plan.coords) == 12 * 8
    assert lost == [[256, 256], [384, 256], [256, 384], [384, 384]]
    assert set(plan.context_index[list(tiles)]) == set(contexts)
    assert worst_error(result, pixels) < 4


@pytest.mark.parametrize("direct", [True, False])
def test_damage_to_a_coarse_level_costs_no_tile(tmp_path, direct):
    write_slide(path := tmp_path / "a.svs", tissue(1536, 1024), 0.5)
    spoil_tile(path, 1, page=1)
    assert len(read_all(path, size=128, direct=direct)[1]) == 12 * 8


def test_a_mostly_corrupt_slide_is_unreadable(tmp_path):
    write_slide(path := tmp_path / "a.svs", tissue(768, 512), 0.5)
    for number in range(1, 6):
        spoil_tile(path, number)
    assert problem_of(path).startswith("unreadable")


@pytest.mark.parametrize("share", [0.002, 0.3, 0.9])
@pytest.mark.parametrize("name", NAMES)
def test_a_truncated_file_is_refused(tmp_path, files, name, share):
    (tmp_path / name).write_bytes(files[name][: int(share * len(files[name]))])
    problem = problem_of(tmp_path / name)
    assert problem.startswith("unreadable")
    assert "truncated" in problem.lower()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=25)
@given(changes=st.dictionaries(st.integers(0, 700), st.integers(0, 255), min_size=1, max_size=3))
def test_a_garbled_header_gives_tiles_or_a_problem(tmp_path_factory, files, name, changes):
    data = bytearray(files[name])
    for place, value in changes.items():
        data[place] = value
    (path := tmp_path_factory.mktemp("garbled") / name).write_bytes(data)
    try:
        plan, tiles, _ = read_all(path, override=0.5)
    except SlideProblem:
        return
    assert len(tiles) <= len(plan.coords)
    assert all(tile.shape == (224, 224, 3) for tile in tiles.values())


def test_a_series_with_a_broken_file_is_not_read_from_its_coarser_levels(tmp_path):
    base, _ = write_dicom(tmp_path, tissue(1024, 1024), 0.5)
    base.write_bytes(b"")
    assert "1-1.dcm" in problem_of(tmp_path)


def test_a_wrong_table_of_frames_is_refused(tmp_path, files):
    data = bytearray(files["1-1.dcm"])
    data[data.index(b"\xe0\x7f\x10\x00") + 12 + 8 + 4 * 4] += 1
    (tmp_path / "a.dcm").write_bytes(data)
    assert "table of frames" in problem_of(tmp_path / "a.dcm")


def test_files_that_are_no_slides(tmp_path):
    assert "No such file" in problem_of(tmp_path / "a.svs")
    (tmp_path / "a.svs").touch()
    assert "empty" in problem_of(tmp_path / "a.svs")
    (tmp_path / "a.svs").write_text("<html>Access denied</html>")
    assert "no known slide format" in problem_of(tmp_path / "a.svs")
    assert "0 DICOM series" in problem_of(tmp_path)


def test_a_mirax_preview_is_not_taken_for_its_slide(tmp_path, files):
    (tmp_path / "a.mrxs").write_bytes(files["a.jpg"])
    assert "parts are missing" in problem_of(tmp_path / "a.mrxs")


@pytest.mark.parametrize(("side", "start"), [(2_000_000_000, "too_large"), (90_000, "unreadable")])
@pytest.mark.parametrize("name", ["a.svs", "a.ome.tif"])
def test_a_false_size_is_refused(tmp_path, files, name, side, start):
    (path := tmp_path / name).write_bytes(files[name])
    set_tags(path, ImageWidth=side, ImageLength=side)
    assert problem_of(path).startswith(start)
    assert f"{side:,} × {side:,}" in problem_of(path)


def test_a_picture_too_large_for_memory_is_refused_with_a_way_out(tmp_path, files):
    data = bytearray(files["a.jpg"])
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 60_000, 60_000)
    (tmp_path / "a.jpg").write_bytes(data)
    assert problem_of(tmp_path / "a.jpg").startswith("too_large")
    assert "vips tiffsave" in problem_of(tmp_path / "a.jpg")


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((256, 256), "u1"), ((256, 256, 3), "u2"), ((5, 256, 256), "u1")]
)
def test_images_that_are_not_rgb_are_refused(tmp_path, name, shape, dtype):
    tifffile.imwrite(tmp_path / name, np.ones(shape, dtype), tile=(128, 128))
    assert problem_of(tmp_path / name).startswith("not_brightfield")


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_no_focal_plane_is_picked_silently(tmp_path, name):
    tifffile.imwrite(path := tmp_path / name, np.stack([tissue(256, 256)] * 2), tile=(128, 128))
    assert problem_of(path).startswith("focal_stack: The file holds 2 planes")
