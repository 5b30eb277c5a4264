import cv2
import numpy as np
import pytest
from PIL import Image

from slidegate.slides.grid import plan_tiles, survey_slide
from slidegate.slides.opening import open_slide
from slidegate.slides.overview import Overview
from slidegate.slides.pictures import contact_sheet, qc_picture
from slidegate.slides.tissue import find_tissue
from slidegate.slides.units import Box
from slidegate.slides.writing import write_slide
from slidegate.study.tiles import Tiles
from tests.support.mosaics import INKS
from tests.support.slides import GLASS, glass, tissue


def mask_of(pixels, drop=("ink", "blur")):
    return find_tissue(Overview(pixels, Box(0, 0, *pixels.shape[1::-1]), 1, 4.0, None), drop).tissue


def half_tissue(colour=GLASS):
    pixels = glass(400, 400)
    pixels[:, :200] = tissue(200, 400, 4)
    return (pixels / GLASS * colour).astype(np.uint8)


@pytest.mark.parametrize("colour", [GLASS, (254, 254, 254), (228, 218, 230), (235, 232, 215)])
def test_glass_of_any_tint_is_dropped(colour):
    mask = mask_of(half_tissue(colour))
    assert mask[:, :200].mean() > 0.99
    assert not mask[:, 208:].any()


@pytest.mark.parametrize("beside", [glass(200, 400), tissue(200, 400, 4, strength=1.5)])
def test_pale_tissue_is_kept(beside):
    assert mask_of(np.hstack([tissue(200, 400, 4, strength=0.12), beside]))[:, :200].mean() > 0.95


@pytest.mark.parametrize("ink", INKS)
def test_ink_is_dropped_on_glass_and_on_tissue(ink):
    pixels = half_tissue()
    pixels[160:240] = pixels[160:240] * INKS[ink]
    mask = mask_of(pixels)
    assert not mask[160:240].any()
    assert mask[:140, :200].mean() > 0.99


def test_blur_is_dropped():
    pixels = tissue(400, 400, 4)
    pixels[200:] = cv2.GaussianBlur(pixels[200:], (0, 0), 1.5)
    assert mask_of(pixels)[:200].mean() > 0.99
    assert mask_of(pixels)[220:].mean() < 0.02
    assert mask_of(pixels, drop=["ink"]).all()


def test_a_blue_stain_is_not_ink():
    assert mask_of(tissue(200, 200, 4, stains=((0.65, 0.7, 0.29), (0.9, 0.4, 0.1)))).all()


@pytest.mark.parametrize("tint", [(1, 0.95, 0.8), (0.93, 0.78, 0.6)])
def test_glass_that_has_yellowed_in_part_is_dropped(tint):
    pixels = half_tissue()
    pixels[200:] = pixels[200:] * tint
    mask = mask_of(pixels)
    assert mask[:, :200].mean() > 0.99
    assert not mask[:, 216:].any()


@pytest.mark.parametrize("shade", [(0, 0, 0), (12, 8, 16), (150, 150, 150)])
def test_black_borders_and_shadows_are_dropped(shade):
    pixels = half_tissue()
    pixels[:60] = pixels[:, -60:] = shade
    mask = mask_of(pixels, drop=())
    assert not mask[:56].any()
    assert not mask[:, 208:].any()
    assert mask[70:, :200].all()


def test_a_tile_half_under_ink_is_dropped_and_the_pictures_show_it(tmp_path):
    pixels = tissue(512, 128, 2)
    pixels[:, :64] = pixels[:, :64] * INKS["green"]
    write_slide(path := tmp_path / "a.svs", pixels, 2)
    with open_slide(path) as slide:
        survey = survey_slide(slide, tiles := Tiles(size=128, mpp=2))
        plan = plan_tiles(slide, tiles, survey)
    assert str(survey.loss) == "25% of its tissue to ink and 0% to blur"
    assert plan.coords[:, 0].tolist() == [128, 256, 384]

    qc_picture(survey, plan.coords).save(tmp_path / "qc.png")
    hatched = (np.asarray(Image.open(tmp_path / "qc.png")) == (255, 200, 0)).all(axis=2)
    assert hatched[:, :120].mean() > 0.25
    assert not hatched[:, 256:].any()

    items = [("a" * 200, "", tmp_path / "qc.png"), ("b", "unreadable", None)]
    sheet = np.asarray(contact_sheet(items))
    good, failed = (
        (half == (200, 30, 30)).all(axis=2).sum() for half in np.split(sheet, 2, axis=1)
    )
    assert good == 0 < failed
