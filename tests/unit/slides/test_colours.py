"""True colours, whatever the container's tag says."""

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from pydicom import uid

from slidegate.slides.readers.colours import looks_like_ycbcr
from tests.support.shared import SHARED, needs_shared
from tests.support.slides import (
    edit_dicom,
    error,
    glass,
    level_pixels,
    set_tags,
    stored_tiles,
    subsampled_jpeg2000,
    tissue,
    unmarked_rgb_jpeg,
    write_dicom,
)

PIXELS = np.hstack([glass(256, 256), tissue(256, 256)])


def ycbcr(tile):
    return np.ascontiguousarray(cv2.cvtColor(tile, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]])


def jpeg(tile, **options):
    return bytes(imagecodecs.jpeg8_encode(tile, 90, **options))


def without_first_marker(stream):
    return stream[:2] + stream[4 + int.from_bytes(stream[4:6]) :]


def jpeg2000(tile, codecformat="j2k", **options):
    return bytes(imagecodecs.jpeg2k_encode(tile, codecformat=codecformat, **options))


JPEG = {
    "JFIF": jpeg,
    "subsampled": lambda tile: without_first_marker(jpeg(tile, subsampling=(2, 2))),
    "silent YCbCr": lambda tile: without_first_marker(jpeg(tile, subsampling=(1, 1))),
    "Adobe RGB": lambda tile: jpeg(tile, outcolorspace="rgb"),
    "ids RGB": lambda tile: without_first_marker(jpeg(tile, outcolorspace="rgb")),
    "silent RGB": unmarked_rgb_jpeg,
}
JPEG2000 = {
    "transform": lambda tile: jpeg2000(tile, mct=True),
    "subsampled": subsampled_jpeg2000,
    "silent YCbCr": lambda tile: jpeg2000(ycbcr(tile), mct=False),
    "silent RGB": lambda tile: jpeg2000(tile, mct=False),
    "sRGB box": lambda tile: jpeg2000(tile, "jp2", mct=False),
    "sYCC box": lambda tile: jpeg2000(ycbcr(tile), "jp2", colorspace="SYCC", mct=False),
}
CONTAINERS = {
    "a.tif": {"metadata": None},
    "a.svs": {"metadata": None, "description": "Aperio Image Library\n|MPP = 0.5"},
    "a.ome.tif": {},
}


def write_tiff(path, encode, compression):
    tiles = map(encode, stored_tiles(PIXELS))
    layout = {"shape": PIXELS.shape, "dtype": "u1", "tile": (256, 256), "photometric": "rgb"}
    tifffile.imwrite(path, tiles, compression=compression, **layout, **CONTAINERS[path.name])
    return path


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("tag", [2, 6], ids=["RGB", "YCbCr"])
@pytest.mark.parametrize("coding", JPEG)
def test_jpeg_in_tiff(tmp_path, coding, tag, name):
    set_tags(path := write_tiff(tmp_path / name, JPEG[coding], 7), PhotometricInterpretation=tag)
    assert error(level_pixels(path, override=0.5), PIXELS) < 3


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("compression", [33003, 33005])
@pytest.mark.parametrize("coding", JPEG2000)
def test_jpeg_2000_in_tiff(tmp_path, coding, compression, name):
    path = write_tiff(tmp_path / name, JPEG2000[coding], compression)
    assert error(level_pixels(path, override=0.5), PIXELS) < 2


@pytest.mark.parametrize("tag", ["RGB", "YBR_FULL_422", "YBR_ICT", "YBR_RCT"])
@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        pytest.param(syntax, encode, id=f"{syntax.keyword} {name}")
        for syntax, codings in [(uid.JPEGBaseline8Bit, JPEG), (uid.JPEG2000, JPEG2000)]
        for name, encode in codings.items()
    ],
)
def test_dicom(tmp_path, syntax, encode, tag):
    base, _ = write_dicom(tmp_path, PIXELS, 0.5)
    edit_dicom(base, [*map(encode, stored_tiles(PIXELS))], syntax, PhotometricInterpretation=tag)
    assert error(level_pixels(tmp_path), PIXELS) < 3


@pytest.mark.parametrize("planes", [PIXELS, ycbcr(PIXELS)], ids=["RGB", "YCbCr"])
def test_jpeg_planes_tagged_ycbcr(tmp_path, planes):
    tiles = (jpeg(tile) for colour in range(3) for tile in stored_tiles(planes[..., colour]))
    layout = {"shape": (3, 256, 512), "dtype": "u1", "tile": (256, 256), "compression": 7}
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, tiles, photometric="rgb", planarconfig="separate", **layout)
    set_tags(path, PhotometricInterpretation=6)
    assert error(level_pixels(path, override=0.5), PIXELS) < 3


@pytest.mark.parametrize("tagged", [True, False])
def test_glass_leaves_it_to_the_tag(tagged):
    assert looks_like_ycbcr(glass(64, 64), tagged=tagged) == tagged


@needs_shared
def test_real_tissue_never_overrules_a_true_tag():
    for path in sorted((SHARED / "kather2016").glob("*/*.jpg"))[::10]:
        tile = imagecodecs.imread(path)
        assert not looks_like_ycbcr(tile, tagged=False)
        assert looks_like_ycbcr(ycbcr(tile), tagged=True)
