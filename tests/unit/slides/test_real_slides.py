import numpy as np
import pytest
import tifffile

from slidegate.slides.formats import find_slides
from slidegate.slides.problems import SlideProblem
from tests.support.shared import SHARED, needs_shared
from tests.support.slides import openslide_pixels, read_all, reader_of, worst_error

pytestmark = needs_shared
SLIDES, PEN_MARKS = SHARED / "slides", SHARED / "pen-marks"


@pytest.mark.parametrize(
    ("name", "override"),
    [
        ("CMU-1-Small-Region.svs", None),
        ("CMU-1-Small-Region.svs", 0.25),
        ("multiframe_camelyon_challenge_image.dcm", 0.5),
        ("boxes.tiff", 0.5),
    ],
)
def test_direct_tiles_are_openslides(name, override):
    ours, reference = (
        read_all(SLIDES / name, override=override, direct=direct, drop=[])
        for direct in (True, False)
    )
    assert reader_of(SLIDES / name, override) == "direct"
    assert len(ours[1]) == len(ours[0].coords)
    assert (ours[0].mask.tissue != reference[0].mask.tissue).mean() < 0.01
    assert worst_error(ours, openslide_pixels(SLIDES / name)) < 1


def test_real_jpeg_2000_is_openslides():
    path = SLIDES / "tcga-cr-7395-01a-01-ts1.svs"
    ours, reference = (read_all(path, override=0.5, limit=8, direct=d)[1] for d in (True, False))
    assert reader_of(path, 0.5) == "direct"
    assert np.abs(np.int16(list(ours.values())) - list(reference.values())).max() <= 1


def test_real_ome_tiff():
    result = read_all(path := SLIDES / "OS-1-detail.ome.tif")
    assert (result[0].tile_size_level0, len(result[1])) == (494, 4)
    assert worst_error(result, tifffile.imread(path)) < 0.3


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("tcga-cr-7395-01a-01-ts1.svs", "no_pixel_size"),
        ("test3-TRITC 2 (560).ndpi", "not_brightfield"),
        ("multiframe_camelyon_challenge_image.dcm", "too_coarse"),
        ("small_dicom.dcm", "unreadable"),
        ("boxes.tiff", "no_pixel_size"),
        ("boxes_1.dcm", "too_small"),
    ],
)
def test_unusable_files_name_the_cause(name, status):
    with pytest.raises(SlideProblem) as caught:
        read_all(SLIDES / name)
    assert caught.value.status == status


def test_glioma_regions_give_all_their_tiles():
    for path in find_slides(SHARED / "glioma-regions")[::40]:
        plan, tiles, contexts = read_all(path, size=128, mpp=[2, 4])
        assert len(tiles) == 4 * len(contexts) == plan.overview.area.width // 64


@pytest.mark.parametrize(
    ("name", "mpp", "ink", "tissue"),
    [
        (
            "TCGA-A1-A0SB-01Z-00-DX1_level2.jpg",
            8,
            [(4370, 3130), (5300, 740), (3570, 2200)],
            [(5500, 3100), (4300, 2300), (2250, 1150)],
        ),
        (
            "diagnostic-slide-thumb-rgb.png",
            32,
            [(455, 330), (300, 155), (250, 468), (160, 395), (205, 163), (300, 45)],
            [(160, 160), (400, 360), (340, 120)],
        ),
        ("tcga-green-pen.png", 2, [(350, 150), (250, 550)], [(100, 150), (600, 400)]),
        ("tcga-lung-rgb.png", 0.5, [], [(100, 100), (400, 100), (250, 250)]),
    ],
)
def test_pen_marks(name, mpp, ink, tissue):
    plan, _, _ = read_all(PEN_MARKS / name, override=mpp, size=32, mpp=mpp, limit=1)
    step = plan.overview.downsample
    assert all(plan.mask.spoiled[y // step, x // step] for x, y in ink)
    assert all(plan.mask.tissue[y // step, x // step] for x, y in tissue)
