import shutil

import numpy as np
import pytest
from pydicom import Dataset, encaps, uid

from slidegate.slides.formats import find_slides
from slidegate.slides.opening import open_slide
from slidegate.slides.writing import encode_tiles
from tests.support.slides import (
    edit_dicom,
    error,
    level_pixels,
    openslide_pixels,
    problem_of,
    stored_tiles,
    tissue,
    write_dicom,
)

PIXELS = tissue(768, 512)
FRAMES = list(encode_tiles(PIXELS, "jpeg"))
CORNERS = [(x, y) for y in (0, 256) for x in (0, 256, 512)]
LOSSY = 4


@pytest.fixture
def base(tmp_path):
    return write_dicom(tmp_path, PIXELS, 0.5)[0]


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return [dataset]


def make_sparse(path, frames, corners):
    places = [
        item(ColumnPositionInTotalImagePixelMatrix=x + 1, RowPositionInTotalImagePixelMatrix=y + 1)
        for x, y in corners
    ]
    groups = [item(PlanePositionSlideSequence=place)[0] for place in places]
    edit_dicom(
        path,
        frames,
        DimensionOrganizationType="TILED_SPARSE",
        PerFrameFunctionalGroupsSequence=groups,
    )


def test_sparse_frames_lie_where_they_say_and_gaps_are_white(base):
    order = [4, 0, 5, 2, 1]
    make_sparse(base, [FRAMES[n] for n in order], [CORNERS[n] for n in order])
    found, expected = level_pixels(base), PIXELS.copy()
    expected[256:, :256] = 255
    assert error(found, expected) < LOSSY
    assert error(found[:256], openslide_pixels(base)[:256]) < 1


def test_sparse_frames_may_lie_off_the_grid(base):
    make_sparse(base, FRAMES[:1], [(100, 30)])
    expected = np.full_like(PIXELS, 255)
    expected[30:286, 100:356] = PIXELS[:256, :256]
    assert error(level_pixels(base), expected) < 1


@pytest.mark.parametrize("listed", [True, False])
def test_frames_in_several_fragments(base, listed):
    edit_dicom(base, PixelData=encaps.encapsulate(FRAMES, fragments_per_frame=3, has_bot=listed))
    assert error(level_pixels(base), PIXELS) < LOSSY


@pytest.mark.parametrize("by_plane", [0, 1])
def test_uncompressed_frames(base, by_plane):
    tiles = [tile.transpose(2, 0, 1) if by_plane else tile for tile in stored_tiles(PIXELS)]
    edit_dicom(
        base,
        syntax=uid.ExplicitVRLittleEndian,
        PixelData=np.stack(tiles).tobytes(),
        PhotometricInterpretation="RGB",
        PlanarConfiguration=by_plane,
    )
    assert np.array_equal(level_pixels(base), PIXELS)


def test_a_level_in_two_files_needs_both(base):
    rest = shutil.copy(base, base.with_name("0.dcm"))
    shared = {"ConcatenationUID": "1.9", "InConcatenationTotalNumber": 2}
    edit_dicom(base, FRAMES[:4], InConcatenationNumber=1, **shared)
    edit_dicom(rest, FRAMES[4:], InConcatenationNumber=2, SOPInstanceUID="1.9.2", **shared)
    assert error(level_pixels(base), PIXELS) < LOSSY
    rest.unlink()
    assert "1 of its 2 files" in problem_of(base)


@pytest.mark.parametrize("kind", ["stated", "unstated", "sparse", "a file each"])
def test_focal_stacks_are_refused(base, kind):
    if kind == "sparse":
        make_sparse(base, FRAMES * 2, CORNERS * 2)
    elif kind == "a file each":
        edit_dicom(shutil.copy(base, base.with_name("z.dcm")), SOPInstanceUID="1.9")
    else:
        edit_dicom(base, FRAMES * 2, TotalPixelMatrixFocalPlanes=2 if kind == "stated" else 1)
    assert problem_of(base.parent).startswith("focal_stack: The file holds 2 planes")


def test_a_copy_of_a_file_is_no_second_plane(base):
    shutil.copy(base, base.with_name("copy.dcm"))
    assert error(level_pixels(base.parent), PIXELS) < LOSSY


def test_a_level_padded_to_whole_frames_is_no_second_scene(base):
    edit_dicom(base.with_name("1-4.dcm"), TotalPixelMatrixRows=256, TotalPixelMatrixColumns=256)
    assert level_pixels(base).shape == PIXELS.shape


@pytest.mark.parametrize(
    "values",
    [
        {"PixelSpacing": ["0.00025", "0.00025"]},
        {"ImagedVolumeWidth": 0.192, "ImagedVolumeHeight": 0.128},
        {
            "PerFrameFunctionalGroupsSequence": item(
                PixelMeasuresSequence=item(PixelSpacing=["0.00025", "0.00025"])
            )
        },
    ],
)
def test_the_pixel_size_wherever_it_is(base, values):
    edit_dicom(base, SharedFunctionalGroupsSequence=None, **values)
    with open_slide(base) as slide:
        assert slide.mpp == pytest.approx(0.25)


def test_the_pixel_size_is_checked_against_the_objective(base):
    edit_dicom(base, OpticalPathSequence=item(ObjectiveLensPower=2))
    assert problem_of(base, None).startswith("no_pixel_size")


@pytest.mark.parametrize(("mpp", "is_scan"), [(0.5, True), (20, False)])
def test_an_overview_counts_only_at_a_scans_pixel_size(tmp_path, mpp, is_scan):
    base, coarser = write_dicom(tmp_path, PIXELS, mpp)
    coarser.unlink()
    edit_dicom(base, ImageType=["DERIVED", "PRIMARY", "OVERVIEW", "NONE"])
    if is_scan:
        assert error(level_pixels(base), PIXELS) < LOSSY
    else:
        assert "holds a scan" in problem_of(base)


@pytest.mark.parametrize("names", [("IM000001", "IM000002"), ("1.2.840.10", "1.2.840.11")])
def test_files_without_a_suffix(tmp_path, names):
    folder = tmp_path / "S1"
    for file, name in zip(write_dicom(folder, PIXELS, 0.5), names, strict=True):
        file.rename(folder / name)
    (folder / "DICOMDIR").write_bytes(bytes(128) + b"DICM")
    (folder / "README").write_text("Scanned at 20x.")
    assert find_slides(tmp_path) == [folder]
    for path in (folder, folder / names[1]):
        assert error(level_pixels(path), PIXELS) < LOSSY


def test_a_series_with_an_unfinished_file_is_not_read_from_its_coarser_levels(base):
    unfinished = shutil.copy(base, base.with_name("1-1.dcm.partial"))
    assert error(level_pixels(base.parent), PIXELS) < LOSSY
    base.unlink()
    assert problem_of(base.parent).startswith(f"unsupported: {unfinished.name} is an unfinished")
