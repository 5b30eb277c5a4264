import numpy as np
import pytest

from slidegate.slides.problems import SlideProblem
from slidegate.slides.stain import StainMap
from slidegate.slides.writing import write_slide
from tests.support.slides import error, glass, read_all, tissue


def test_two_laboratories_slides_come_to_look_alike(tmp_path):
    other = {"strength": 0.7, "stains": ((0.55, 0.75, 0.37), (0.05, 0.95, 0.2))}
    paths = [tmp_path / "a.svs", tmp_path / "b.svs"]
    for path, staining in zip(paths, [{}, other], strict=True):
        write_slide(path, tissue(448, 448, **staining), 0.5, coding="jpeg_rgb")
    before, after = ([read_all(p, stain=stain) for p in paths] for stain in (None, "macenko"))
    for part in (1, 2):
        assert error(before[0][part][0], before[1][part][0]) > 15
        assert error(after[0][part][0], after[1][part][0]) < 6


def test_nuclei_stay_purple_and_white_stays_white():
    stain = StainMap.fit(tissue(448, 448))
    white, nucleus, stroma = stain.apply(np.uint8([[[255] * 3, [100, 65, 140], [230, 150, 200]]]))[
        0
    ]
    assert white.tolist() == [255] * 3
    assert nucleus[2] > nucleus[0] > nucleus[1]
    assert stroma[0] > stroma[2] > stroma[1]


def test_the_limit_does_not_change_a_tile(tmp_path):
    write_slide(path := tmp_path / "a.svs", tissue(896, 896), 0.5)
    (whole, every, _), (plan, few, _) = (
        read_all(path, stain="macenko", limit=limit) for limit in (None, 4)
    )
    assert np.array_equal(few[0], every[whole.coords.tolist().index(plan.coords[0].tolist())])


@pytest.mark.parametrize("colour", [(242, 242, 242), (200, 100, 160)])
def test_one_colour_cannot_be_normalised(colour):
    with pytest.raises(SlideProblem, match=r"tiles\.stain"):
        StainMap.fit(glass(100, 100, colour))
