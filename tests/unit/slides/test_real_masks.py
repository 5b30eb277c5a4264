"""The mask on real tissue. `benchmarks/masks.py` tries every source and strength."""

from collections import Counter

import cv2
import numpy as np
import pytest

from slidegate.slides.grid import survey_slide
from slidegate.slides.opening import open_slide
from slidegate.slides.writing import write_slide
from slidegate.study.tiles import Tiles
from tests.support.mosaics import INKS, RESTAINS, TILE, TINTS, mosaic, patches, stained
from tests.support.shared import needs_shared

pytestmark = needs_shared
# The darkest tumour and lymphocytes, the smoothest stroma, blood, mucus, and the faintest fat.
HARDEST = [
    *[("01_TUMOR", "01"), ("04_LYMPHO", "04"), ("02_STROMA", "08"), ("05_DEBRIS", "01")],
    *[("05_DEBRIS", "05"), ("07_ADIPOSE", "06")],
]


@pytest.fixture
def survey(tmp_path):
    def of(pixels):
        write_slide(tmp_path / "a.svs", pixels, 0.5)
        with open_slide(tmp_path / "a.svs") as slide:
            return survey_slide(slide, Tiles())

    return of


def tally(survey, mosaics):
    counts = Counter()
    for made in mosaics:
        counts.update(made.tally(np.argwhere(survey(made.pixels).usable)[:, ::-1] * TILE))
    return counts


@pytest.mark.parametrize("source", HARDEST, ids=str)
def test_tissue_is_kept_and_glass_and_ink_are_not(survey, source):
    cases = enumerate(zip([0.3, 0.6, 1, 1.3, 1.6], TINTS, [None, *INKS], strict=True))
    counts = tally(survey, (mosaic(source, *case, seed=seed) for seed, case in cases))
    assert counts["clean kept"] >= 0.95 * counts["clean"]
    assert counts["glass kept"] < 0.02 * counts["kept"]
    assert counts["inked kept"] < 0.25 * counts["inked"]


@pytest.mark.parametrize("restain", RESTAINS)
def test_other_stains_are_not_taken_for_ink(survey, restain):
    cases = zip(HARDEST, [1.5, 0.5, 1], ["black", "green", "blue"], strict=False)
    counts = tally(survey, (mosaic(s, k, ink=ink, restain=restain) for s, k, ink in cases))
    assert counts["clean kept"] >= 0.95 * counts["clean"]
    assert counts["inked kept"] < 0.3 * counts["inked"]


@pytest.mark.parametrize("source", HARDEST[:2], ids=str)
def test_a_dot_on_a_thick_section_without_glass_costs_only_its_own_tiles(survey, source):
    pixels = stained(patches(source, 6 * TILE, 6 * TILE), 1.6)
    assert survey(pixels).usable.all()
    cv2.circle(pixels, (336, 336), 100, (20, 20, 20), -1)
    usable = survey(pixels).usable
    assert not usable[1, 1]
    assert usable[3:].all()
    assert usable[:, 3:].all()


def test_each_loss_is_the_share_of_the_tissue_that_it_covers(survey):
    pixels = mosaic(("03_COMPLEX", "03")).pixels  # 7 rows of 9 tiles.
    inked, blurred = np.s_[: 5 * TILE // 2], np.s_[5 * TILE : 8 * TILE, TILE : 10 * TILE]
    pixels[inked] = pixels[inked] * INKS["green"]  # The ink on the glass costs no tissue.
    pixels[blurred] = cv2.GaussianBlur(pixels[blurred], (0, 0), 12)
    loss = survey(pixels).loss
    assert (loss.lost_to_ink, loss.lost_to_blur) == pytest.approx((2 / 7, 3 / 7), abs=0.06)
    assert loss.is_large


@pytest.mark.parametrize("source", ["03", "04", "05"])
def test_a_wide_blue_stroke_over_a_third_of_a_section_is_dropped(survey, source):
    pixels = patches(("01_TUMOR", source), 9 * TILE, 9 * TILE)
    pixels[: 3 * TILE] = pixels[: 3 * TILE] * (0.16, 0.27, 0.75)
    usable = survey(pixels).usable
    assert not usable[:3].any()
    assert usable[4:].all()


def test_ink_on_the_glass_between_fragments_is_no_lost_tissue(survey):
    pixels = np.full((9 * TILE, 9 * TILE, 3), 243, np.uint8)
    for left in (0, 6 * TILE):
        pixels[:, left : left + 3 * TILE] = patches(HARDEST[0], 9 * TILE, 9 * TILE)[:, : 3 * TILE]
    pixels[:, 4 * TILE : 5 * TILE] = (40, 150, 110)
    assert survey(pixels).loss.lost_to_ink == 0
