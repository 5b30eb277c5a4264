"""Every reader must give the pixels that were written, where the plan says they are."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import simplejpeg
import tifffile
from PIL import Image

from slidegate.slides.opening import open_slide
from slidegate.slides.pyramid import shrink
from slidegate.slides.readers.direct import with_direct_levels
from slidegate.slides.readers.openslide_reader import open_with_openslide
from slidegate.slides.readers.tiff_pages import page_mosaic
from slidegate.slides.writing import encode_tiles, write_levels, write_slide
from tests.support.slides import (
    error,
    openslide_pixels,
    read_all,
    reader_of,
    subsampled_jpeg2000,
    tissue,
    unmarked_rgb_jpeg,
    worst_error,
    write_dicom,
    write_leica,
)

# In grey levels. A tile that is one pixel out of place is off by more than 5.
ROUNDING, LOSSY = 1.2, 4


@pytest.mark.parametrize("coding", ["jpeg", "jpeg_rgb", "jpeg2000", "jpeg2000_ycbcr"])
def test_aperio_codings_match_openslide_and_the_original(tmp_path, coding):
    pixels = tissue(1031, 777, 0.25)
    write_slide(path := tmp_path / "0.7 a.svs", pixels, 0.25, coding=coding)
    ours, reference = (read_all(path, direct=direct, size=96) for direct in (True, False))
    assert reader_of(path) == "direct"
    assert len(ours[1]) == 5 * 4
    assert np.array_equal(ours[0].coords, reference[0].coords)
    assert error(ours[0].overview.pixels, reference[0].overview.pixels) < 2
    assert worst_error(reference, openslide_pixels(path)) < 0.3  # A context is rounded twice.
    assert worst_error(ours, openslide_pixels(path)) < ROUNDING
    assert worst_error(ours, pixels) < LOSSY


@pytest.mark.parametrize(("mpp", "side"), [(0.2527, 448), (0.2277, 492), (0.46, 243), (0.12, 932)])
def test_odd_scales_are_averaged_once_from_level_0(tmp_path, mpp, side):
    write_slide(path := tmp_path / "a.svs", tissue(1031, 1031, mpp), mpp, coding="jpeg_rgb")
    result = read_all(path)
    assert result[0].tile_size_level0 == side
    assert worst_error(result, openslide_pixels(path)) < 0.4


@pytest.mark.parametrize("direct", [True, False])
def test_coarser_levels_serve_only_tiles_that_are_far_coarser_still(tmp_path, direct):
    base, other = tissue(1024, 1024, 0.25), tissue(512, 512, 0.5, seed=1)
    levels = [(image.shape[:2], encode_tiles(image, "jpeg")) for image in (base, other)]
    write_levels(path := tmp_path / "a.svs", levels, 0.25)
    assert worst_error(read_all(path, direct=direct), base) < LOSSY
    enlarged = other.repeat(2, axis=0).repeat(2, axis=1)
    assert worst_error(read_all(path, direct=direct, size=32, mpp=4), enlarged) < LOSSY


def test_rgb_jpeg_is_not_taken_for_ycbcr(tmp_path):
    pixels = tissue(512, 256)
    tiles = [unmarked_rgb_jpeg(half) for half in np.split(pixels, 2, axis=1)]
    assert error(simplejpeg.decode_jpeg(tiles[0]), pixels[:, :256]) > 20
    write_levels(path := tmp_path / "a.svs", [((512, 256), tiles)], 0.5, coding="jpeg_rgb")
    assert reader_of(path) == "direct"
    assert worst_error(read_all(path), pixels) < LOSSY


def test_jpeg_2000_with_subsampled_chroma_is_converted_once(tmp_path):
    tile = subsampled_jpeg2000(pixels := tissue(256, 256))
    write_levels(path := tmp_path / "a.svs", [((256, 256), [tile])], 0.5, coding="jpeg2000_ycbcr")
    assert reader_of(path) == "direct"
    assert worst_error(read_all(path), openslide_pixels(path)) < ROUNDING
    assert worst_error(read_all(path), pixels) < LOSSY


def test_direct_decoding_that_differs_from_openslide_is_not_used(tmp_path):
    write_slide(path := tmp_path / "a.svs", tissue(512, 512), 0.5)
    with ExitStack() as resources, tifffile.TiffFile(path) as tiff:
        reference, right = open_with_openslide(path, resources), page_mosaic(tiff.pages[0])
        wrong = replace(right, decode=lambda *piece: right.decode(*piece)[..., ::-1])
        assert with_direct_levels(reference, [right]).reader_name == "direct"
        assert with_direct_levels(reference, [wrong]) is reference


@pytest.mark.parametrize("coding", ["jpeg", "jpeg_rgb", "jpeg2000"])
def test_dicom_by_folder_or_by_any_file(tmp_path, coding):
    pixels = tissue(1031, 777, 0.25)
    files = write_dicom(tmp_path, pixels, 0.25, coding=coding)
    assert reader_of(tmp_path) == "direct"
    assert worst_error(read_all(tmp_path), openslide_pixels(files[0])) < ROUNDING
    assert worst_error(read_all(files[1]), pixels) < LOSSY


@pytest.mark.parametrize(
    "options",
    [
        {"tile": (256, 256), "compression": "jpeg"},
        {"tile": (128, 256), "compression": "zlib", "predictor": True},
        {"tile": (256, 256), "compression": "jpeg2000"},
        {"tile": (256, 256), "compression": "lzw", "planarconfig": "separate"},
        {"rowsperstrip": 48, "compression": "jpeg"},
        {"rowsperstrip": 7},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["a.ome.tif", "a.tif"])
def test_tiff_layouts(tmp_path, name, options):
    pixels = tissue(701, 499, 0.25)
    stored = pixels.transpose(2, 0, 1) if "planarconfig" in options else pixels
    scale = {"resolution": (40_000, 40_000), "resolutionunit": "centimeter", "metadata": None}
    if "ome" in name:
        sizes = {"PhysicalSizeX": 250, "PhysicalSizeY": 250}
        scale = {"metadata": sizes | {f"{key}Unit": "nm" for key in sizes}}
    tifffile.imwrite(path := tmp_path / name, stored, photometric="rgb", **options, **scale)
    result = read_all(path, size=64)
    assert (result[0].mpp, len(result[1])) == (pytest.approx(0.5), 5 * 3)
    assert worst_error(result, pixels) < (LOSSY if options.get("compression") == "jpeg" else 0.3)


def test_ome_levels_are_found_and_the_label_is_not_the_slide(tmp_path):
    pixels = tissue(1024, 512)
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as tiff:
        tiff.write(tissue(64, 64), metadata={"PhysicalSizeX": 30})
        tiff.write(pixels, tile=(256, 256), subifds=1, metadata={"PhysicalSizeX": 0.5})
        tiff.write(shrink(pixels, 4), tile=(256, 256), subfiletype=1)
    with open_slide(path) as slide:
        assert (slide.mpp, slide.size) == (0.5, (1024, 512))
        assert [level.downsample for level in slide.pyramid.levels] == [1, 4]


@pytest.mark.parametrize(
    ("name", "options"), [("a.png", {}), ("a.jpg", {}), ("a.jpeg", {"progressive": True})]
)
def test_plain_pictures(tmp_path, monkeypatch, name, options):
    pixels = tissue(701, 499, 0.25)
    Image.fromarray(pixels).save(path := tmp_path / name, **options)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)  # As if it were one of IvYGAP's.
    result = read_all(path, override=0.25, size=64, threads=2)
    assert len(result[1]) == 5 * 3
    assert worst_error(result, pixels) < LOSSY


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_transparent_regions_are_white_and_not_tissue(tmp_path, name, direct):
    pixels = np.dstack([tissue(448, 448), np.full((448, 448), 255, np.uint8)])
    pixels[:, 224:] = 0
    if name == "a.png":
        Image.fromarray(pixels).save(tmp_path / name)
    else:
        tifffile.imwrite(tmp_path / name, pixels, tile=(64, 64), extrasamples=["assocalpha"])
    plan, _, contexts = read_all(tmp_path / name, override=0.5, direct=direct)
    assert plan.coords.tolist() == [[0, 0], [0, 224]]
    assert (contexts[0][:, 112:] == 255).all()


@pytest.mark.parametrize("description", ["Aperio Image Library", "generic"])
def test_tiles_that_were_never_stored_are_white(tmp_path, description):
    tiles = [tissue(256, 256), None]
    layout = {"shape": (256, 512, 3), "dtype": "u1", "tile": (256, 256), "compression": "jpeg"}
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, iter(tiles), description=description, metadata=None, **layout)
    plan, _, contexts = read_all(path, override=0.5, size=256)
    assert plan.coords.tolist() == [[0, 0]]
    assert (contexts[0][:, 128:] == 255).all()


def test_a_bounds_offset_moves_the_grid_and_coords_stay_on_level_0(tmp_path):
    pixels = tissue(700, 500)
    write_leica(path := tmp_path / "a.scn", pixels, 0.5, offset=(1001, 333))
    result = read_all(path)
    assert result[0].coords.min(axis=0).tolist() == [1001, 333]
    assert len(result[1]) == 3 * 2
    placed = np.pad(pixels, [(333, 0), (1001, 0), (0, 0)])
    assert worst_error(result, placed) < 0.2
