import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidegate.slides.opening import open_slide
from slidegate.slides.problems import SlideProblem
from slidegate.slides.pyramid import Pyramid
from slidegate.slides.scale import pixel_size, tile_side
from slidegate.slides.units import Box
from slidegate.slides.writing import write_slide
from slidegate.study.tiles import Tiles
from tests.support.slides import read_all, tissue, worst_error


def stating(mpp, side=1000):
    return Pyramid("test", (side, side), Box(0, 0, side, side), [], mpp)


@pytest.mark.parametrize("mpp", [None, 0, -0.5, 0.0001, 352.8, float("nan")])
def test_a_missing_or_absurd_pixel_size_needs_an_override(tmp_path, mpp):
    write_slide(path := tmp_path / "a.svs", tissue(64, 64), mpp, objective=40)
    with pytest.raises(SlideProblem, match=r"40x objective.*--mpp") as caught:
        open_slide(path)
    assert caught.value.status == "no_pixel_size"
    with open_slide(path, 0.25) as slide:
        assert (slide.mpp, slide.mpp_source, slide.size) == (0.25, "override", (64, 64))


@pytest.mark.parametrize(
    ("objective", "source"), [(40, "file"), (20, "file, at odds with its 20x objective")]
)
def test_a_plausible_pixel_size_is_trusted_over_the_objective(tmp_path, objective, source):
    write_slide(path := tmp_path / "a.svs", tissue(64, 64), 0.2527, objective=objective)
    with open_slide(path) as slide:
        assert (slide.mpp, slide.mpp_source) == (0.2527, source)


@pytest.mark.parametrize(
    ("pyramid", "override", "cause"),
    [
        (stating((0.25, 0.5)), None, "not square"),
        (stating((0.5, 0.5)), 250, "given, 250 µm, is not plausible"),
        (stating(None, side=100_000), 20, "2,000 mm long"),
    ],
)
def test_impossible_scales_are_refused(pyramid, override, cause):
    with pytest.raises(SlideProblem, match=cause):
        pixel_size(pyramid, override)


@pytest.mark.parametrize(
    ("mpp", "side"), [(0.25, 448), (0.2527, 448), (0.2277, 492), (0.46, 243), (0.504, 224)]
)
def test_tile_sides_at_real_scanners_scales(mpp, side):
    assert tile_side(mpp, Tiles()) == side


def test_without_tolerance_the_scale_is_exact():
    assert tile_side(0.2527, Tiles(tolerance=0)) == 443


@given(st.floats(0.1, 2), st.floats(0.2, 8), st.integers(32, 512))
def test_a_tile_is_true_to_scale_and_enlarged_by_12_percent_at_most(mpp, wanted, size):
    tiles = Tiles(mpp=wanted, size=size)
    if mpp > wanted * 1.1201:
        with pytest.raises(SlideProblem, match="12% at most"):
            tile_side(mpp, tiles)
    elif mpp <= wanted * 1.12:
        side = tile_side(mpp, tiles)
        assert side >= size or mpp > wanted * 1.03
        assert side * mpp / size == pytest.approx(wanted, rel=0.0301)


@pytest.mark.parametrize(("mpp", "side"), [(0.52, 215), (0.526, 213), (0.55, 204), (0.56, 200)])
def test_a_slightly_coarser_scan_is_enlarged_to_scale(tmp_path, mpp, side):
    write_slide(path := tmp_path / "a.svs", pixels := tissue(700, 500), mpp, objective=20)
    plan, tiles, _ = result = read_all(path)
    assert (plan.tile_size_level0, len(tiles)) == (side, 3 * 2)
    assert plan.mpp == pytest.approx(0.5, abs=0.002)
    assert worst_error(result, pixels) < 4


@pytest.mark.parametrize(
    ("mpp", "objective"), [(0.05026, 20), (5.026, 20), (2.527, 40), (2.277, 40), (0.1, 10)]
)
def test_a_pixel_size_ten_times_off_its_objective_needs_an_override(tmp_path, mpp, objective):
    write_slide(path := tmp_path / "a.svs", tissue(64, 64), mpp, objective=objective)
    with pytest.raises(SlideProblem, match=f"{objective}x objective") as caught:
        open_slide(path)
    assert caught.value.status == "no_pixel_size"
    with open_slide(path, 0.5) as slide:
        assert slide.mpp == 0.5


@pytest.mark.parametrize("mpp", [0.1213, 0.25, 1.0, 2.0, 4.04, 8.08])
def test_a_finer_camera_or_a_shrunk_export_is_not_a_slipped_decimal_point(tmp_path, mpp):
    write_slide(path := tmp_path / "a.svs", tissue(64, 64), mpp, objective=20)
    with open_slide(path) as slide:
        assert slide.mpp == mpp


def test_a_problem_survives_the_trip_from_a_worker():
    problem = pickle.loads(pickle.dumps(SlideProblem("no_tissue", "Only glass.")))
    assert (problem.status, str(problem), problem.exit_code) == ("no_tissue", "Only glass.", 2)
