"""What Bio-Formats, raw2ometiff, ImageJ and scanners' own exports make of a slide."""

import numpy as np
import pytest
import tifffile

from slidegate.slides.opening import open_slide
from slidegate.slides.problems import SlideProblem
from slidegate.slides.pyramid import area_average, shrink
from tests.support.slides import error, level_pixels, problem_of, read_all, tissue, worst_error

PIXELS, OTHER = tissue(768, 512), tissue(768, 512, seed=1)
PLANES = PIXELS.transpose(2, 0, 1)
HALF_MICRON = {"PhysicalSizeX": 0.5}
CENTIMETRES = {"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}
APERIO = "Aperio Image Library\n768x512 RAW|AppMag = 20|MPP = 0,5"


def write_ome(path, *images):
    with tifffile.TiffWriter(path) as tiff:
        for pixels, metadata in images:
            tiff.write(pixels, tile=(128, 128), metadata=dict(metadata))
    return path


def write_pages(path, *pages):
    with tifffile.TiffWriter(path) as tiff:
        for pixels, options in pages:
            tiff.write(pixels, metadata=None, **options)
    return path


def placed_at(x):
    return {"Plane": {"PositionX": [x], "PositionY": [50.0]}, **HALF_MICRON}


def side_by_side(*scenes):
    """Scenes of under 1,024 pixels start 2,048 apart."""
    width = 2048 * (len(scenes) - 1) + scenes[-1].shape[1]
    pixels = np.full((max(map(len, scenes)), width, 3), 255, np.uint8)
    for number, scene in enumerate(scenes):
        pixels[: len(scene), 2048 * number :][:, : scene.shape[1]] = scene
    return pixels


@pytest.mark.parametrize("compression", ["lzw", "jpeg", "jpeg2000"])
def test_a_channel_per_page_with_levels(tmp_path, compression):
    options = {"tile": (256, 256), "compression": compression, "photometric": "minisblack"}
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as tiff:
        tiff.write(PLANES, subifds=1, metadata={"axes": "CYX", **HALF_MICRON}, **options)
        tiff.write(shrink(OTHER, 4).transpose(2, 0, 1), subfiletype=1, **options)
    assert error(level_pixels(path), PIXELS) < 2
    assert error(level_pixels(path, 4), shrink(OTHER, 4)) < 3


@pytest.mark.parametrize(
    "channels", [{"Name": ["Blue", "Green", "Red"]}, {"Color": [65535, 16711935, -16776961]}]
)
def test_channels_are_ordered_by_name_or_colour(tmp_path, channels):
    metadata = {"axes": "CYX", "Channel": channels, **HALF_MICRON}
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, PLANES[::-1], photometric="minisblack", metadata=metadata)
    assert np.array_equal(level_pixels(path), PIXELS)


@pytest.mark.parametrize(
    ("planes", "channels"),
    [
        (PLANES, {"Name": ["DAPI", "CD3", "CD8"]}),
        (PLANES, {"ExcitationWavelength": [405.0, 488.0, 561.0]}),
        (PLANES // 5, {}),
        (PLANES // np.uint8([20, 20, 1])[:, None, None], {}),
        (PLANES[:2], {}),
        (PLANES.astype("u2"), {}),
    ],
)
def test_fluorescence_is_refused_on_opening(tmp_path, planes, channels):
    metadata = {"axes": "CYX", "Channel": channels}
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, planes, photometric="minisblack", metadata=metadata)
    with pytest.raises(SlideProblem, match="brightfield scan") as caught:
        open_slide(path, 0.5)
    assert caught.value.status == "not_brightfield"


@pytest.mark.parametrize("axes", ["ZYX", "TYX"])
@pytest.mark.parametrize("name", ["a.ome.tif", "a.tif"])
def test_three_grey_planes_are_not_colours(tmp_path, name, axes):
    options = {"imagej": name == "a.tif", "metadata": {"axes": axes}}
    tifffile.imwrite(tmp_path / name, PLANES, photometric="minisblack", **options)
    assert problem_of(tmp_path / name).startswith("focal_stack")


@pytest.mark.parametrize("metadata", [HALF_MICRON, {"PhysicalSizeX": 2}, {}])
def test_levels_as_series_are_one_scan(tmp_path, metadata):
    thumbnail = area_average(PIXELS, 100, 67)
    images = [(PIXELS, HALF_MICRON), (shrink(PIXELS, 4), metadata), (thumbnail, HALF_MICRON)]
    path = write_ome(tmp_path / "a.ome.tif", *images)
    assert np.array_equal(level_pixels(path), PIXELS)
    assert np.array_equal(level_pixels(path, 4), shrink(PIXELS, 4))


def test_a_padded_level_is_no_second_scene(tmp_path):
    padded = np.pad(shrink(PIXELS, 2), [(0, 256), (0, 128), (0, 0)], constant_values=255)
    path = write_ome(tmp_path / "a.ome.tif", (PIXELS, HALF_MICRON), (padded, HALF_MICRON))
    assert np.array_equal(level_pixels(path), PIXELS)


@pytest.mark.parametrize("metadata", [HALF_MICRON, {}])
@pytest.mark.parametrize("first", [OTHER, OTHER[:256, :384], OTHER[:450]], ids=len)
def test_every_scene_is_tiled(tmp_path, first, metadata):
    images = [(first, metadata), (shrink(first, 2), metadata), (PIXELS, metadata)]
    path, expected = write_ome(tmp_path / "a.ome.tif", *images), side_by_side(first, PIXELS)
    assert np.array_equal(level_pixels(path, override=0.5), expected)
    assert np.array_equal(level_pixels(path, 2, override=0.5), shrink(expected, 2))
    result = read_all(path, override=0.5)
    assert set(result[0].coords[:, 0] > 1024) == {False, True}
    assert worst_error(result, expected) < 0.3


NAMES = ["macro image", "Label 1", "label_0", "LabelImage", "SlidePreview", "slide (BARCODE)"]


@pytest.mark.parametrize(
    "metadata", [{}, {"PhysicalSizeX": 8}, *({"Name": name, **HALF_MICRON} for name in NAMES)]
)
def test_pictures_of_the_glass_are_no_scenes(tmp_path, metadata):
    path = write_ome(tmp_path / "a.ome.tif", (tissue(1280, 431), metadata), (PIXELS, HALF_MICRON))
    assert np.array_equal(level_pixels(path), PIXELS)


def test_a_scan_may_be_named_like_a_picture(tmp_path):
    images = [(PIXELS, {"Name": "P1_overview", **HALF_MICRON}), (OTHER[:200, :300], {})]
    assert np.array_equal(level_pixels(write_ome(tmp_path / "a.ome.tif", *images)), PIXELS)


def test_a_small_unnamed_image_is_a_scene_only_with_a_place_of_its_own(tmp_path):
    path, small = tmp_path / "a.ome.tif", OTHER[:200, :300]
    scan, level = (PIXELS, HALF_MICRON), (shrink(PIXELS, 4), {})
    assert np.array_equal(level_pixels(write_ome(path, scan, level, (small, HALF_MICRON))), PIXELS)
    problem = problem_of(write_ome(path, scan, (small, HALF_MICRON)))
    assert "300 x 200 pixels is a scene or a label" in problem
    write_ome(path, scan, level, (small, placed_at(9000.0)))
    assert np.array_equal(level_pixels(path), side_by_side(PIXELS, small))


def test_a_label_in_strips_is_no_scene_though_it_repeats_the_resolution(tmp_path):
    pages = [(PIXELS, {"tile": (256, 256), **CENTIMETRES}), (OTHER[:, :400], CENTIMETRES)]
    assert np.array_equal(level_pixels(write_pages(tmp_path / "a.tif", *pages)), PIXELS)


def test_scenes_of_different_pixel_sizes_are_refused(tmp_path):
    images = [(PIXELS, {"PhysicalSizeX": 0.25}), (OTHER[:400], HALF_MICRON)]
    problem = problem_of(write_ome(tmp_path / "a.ome.tif", *images))
    assert problem.startswith("unsupported: The file holds scenes of different pixel sizes")


@pytest.mark.parametrize("stated", [[HALF_MICRON] * 2, [placed_at(100.0), placed_at(100.01)]])
def test_planes_as_series_are_a_stack(tmp_path, stated):
    blurred = area_average(shrink(PIXELS, 4), 768, 512)
    path = write_ome(tmp_path / "a.ome.tif", (PIXELS, stated[0]), (blurred, stated[1]))
    assert problem_of(path).startswith("focal_stack")


@pytest.mark.parametrize(("unit", "per_unit"), [("micron", 2), ("\\u00B5m", 2), ("mm", 2000)])
@pytest.mark.parametrize(("pixels", "axes"), [(PIXELS, "YXS"), (PLANES, "CYX")], ids=["RGB", "C"])
def test_imagej(tmp_path, pixels, axes, unit, per_unit):
    path, metadata = tmp_path / "a.tif", {"unit": unit, "axes": axes}
    tifffile.imwrite(path, pixels, imagej=True, resolution=(per_unit, per_unit), metadata=metadata)
    assert read_all(path)[0].mpp == pytest.approx(0.5)
    assert np.array_equal(level_pixels(path), PIXELS)


def test_an_imagej_stack_behind_one_page_is_refused(tmp_path):
    path, stack = tmp_path / "a.tif", np.stack([PIXELS, OTHER])
    tifffile.imwrite(path, stack, imagej=True, truncate=True, metadata={"axes": "ZYXS"})
    assert problem_of(path).startswith("focal_stack")


def test_ome_without_a_pixel_size_falls_back_on_the_resolution_tags(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.ome.tf2", PIXELS, ome=True, bigtiff=True, **CENTIMETRES)
    assert read_all(path)[0].mpp == pytest.approx(0.5)


def test_aperio_in_strips_but_not_its_thumbnail(tmp_path):
    thumbnail = (shrink(PIXELS, 2), {"description": APERIO.replace("RAW", "-> 384x256 - ")})
    path = write_pages(tmp_path / "a.svs", (PIXELS, {"description": APERIO}), thumbnail)
    assert np.array_equal(level_pixels(path), PIXELS)
    assert read_all(path)[0].mpp == 0.5
    assert "thumbnail" in problem_of(write_pages(path, thumbnail))


def test_qptiff(tmp_path):
    def page(pixels, kind, **options):
        fields = f"<ImageType>{kind}</ImageType><PixelSizeMicrons>0.5</PixelSizeMicrons>"
        text = f"<PerkinElmer-QPI-ImageDescription>{fields}</PerkinElmer-QPI-ImageDescription>"
        return pixels, {"description": text, "software": "PerkinElmer-QPI", **options}

    scan, label = page(PIXELS, "FullResolution", tile=(256, 256)), page(OTHER[:400], "Label")
    path = write_pages(tmp_path / "a.qptiff", scan, label)
    assert np.array_equal(level_pixels(path), PIXELS)
    assert read_all(path)[0].mpp == 0.5
    write_pages(path, *(page(plane, "FullResolution", tile=(256, 256)) for plane in PLANES))
    assert problem_of(path).startswith("not_brightfield")
