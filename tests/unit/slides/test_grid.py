import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidegate.slides.grid import plan_tiles
from slidegate.slides.opening import open_slide
from slidegate.slides.problems import SlideProblem
from slidegate.slides.sampling import spread_evenly
from slidegate.slides.writing import write_slide
from slidegate.study.tiles import Tiles
from tests.support.slides import glass, read_all, tissue, worst_error


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    pixels = glass(700, 500)
    pixels[70:, 100:600] = tissue(500, 430, 2)
    write_slide(path := tmp_path_factory.mktemp("grid") / "a.svs", pixels, 2)
    with open_slide(path) as opened:
        yield opened


@given(limit=st.integers(1, 300), ratio=st.integers(2, 4))
def test_chosen_contexts_hold_all_their_tissue_tiles_within_the_limit(slide, limit, ratio):
    whole, plan = (
        plan_tiles(slide, Tiles(size=32, mpp=[2, 2 * ratio], limit=n)) for n in (None, limit)
    )
    assert min(limit, len(whole.coords)) - 2 * ratio**2 < len(plan.coords) <= limit
    assert plan.coords.dtype == np.int64
    offsets = plan.coords - plan.context_coords[plan.context_index]
    assert ((offsets >= 0) & (offsets < 32 * ratio)).all()
    assert set(plan.context_index) == set(range(len(plan.context_coords)))
    chosen = plan.context_coords.tolist()
    parents = whole.context_coords[whole.context_index].tolist()
    children = whole.coords[[parent in chosen for parent in parents]]
    assert np.array_equal(plan.coords, children[:limit])


def test_one_magnification_has_no_context(slide):
    plan, tiles, contexts = read_all(slide.path, size=32, mpp=2, limit=50)
    assert (plan.context_coords, plan.context_index, contexts) == (None, None, {})
    assert len(tiles) == 50 < plan.tissue_tiles


@pytest.mark.parametrize("count", [64, 100, 256, 410])
def test_the_choice_is_even_in_both_directions(count):
    cells = np.argwhere(np.ones((64, 64)))
    chosen = cells[spread_evenly(cells, np.ones(len(cells), int), count)]
    per_square = np.bincount(chosen // 16 @ (4, 1), minlength=16)
    assert per_square.sum() == count
    assert np.ptp(per_square) <= 1


def test_an_all_tissue_strip_gives_every_tile(tmp_path):
    write_slide(path := tmp_path / "a.svs", tissue(768, 256, 2), 2)
    _, tiles, contexts = read_all(path, size=128, mpp=[2, 4])
    assert (len(tiles), len(contexts)) == (12, 3)


def test_a_single_tile_has_a_context_padded_with_white(tmp_path):
    write_slide(path := tmp_path / "a.svs", pixels := tissue(224, 224), 0.5)
    plan, _, contexts = result = read_all(path)
    assert (plan.coords.tolist(), len(contexts)) == ([[0, 0]], 1)
    assert worst_error(result, pixels) < 4


@pytest.mark.parametrize(
    ("pixels", "mpp", "status"),
    [
        (tissue(223, 500), 0.5, "too_small"),
        (tissue(500, 500), 1.0, "too_coarse"),
        (glass(500, 500), 0.5, "no_tissue"),
        (tissue(500, 500) // np.uint8([8, 255, 255]), 0.5, "not_brightfield"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_slides_without_tiles_say_why(tmp_path, pixels, mpp, status):
    write_slide(path := tmp_path / "a.svs", pixels, mpp)
    with pytest.raises(SlideProblem) as caught:
        read_all(path)
    assert caught.value.status == status


def test_glass_can_be_asked_for(tmp_path):
    write_slide(path := tmp_path / "a.svs", glass(500, 500), 0.5)
    assert len(read_all(path, min_tissue=0)[1]) == 4
