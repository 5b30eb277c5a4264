import cv2
import numpy as np
import pytest
from PIL import Image

from slidegate.slides.overview import Overview
from slidegate.slides.pictures import contact_sheet, qc_picture
from slidegate.slides.tissue import find_tissue
from slidegate.slides.units import Box
from slidegate.slides.writing import write_slide
from tests.support.slides import GLASS, glass, read_all, tissue

INKS = {
    "green": (0.2, 0.7, 0.55),
    "blue": (0.15, 0.35, 0.85),
    "red": (0.9, 0.1, 0.15),
    "black": (0.12, 0.12, 0.12),
}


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


def test_a_blue_stain_can_be_kept():
    pixels = tissue(200, 200, 4, stains=((0.65, 0.7, 0.29), (0.9, 0.4, 0.1)))
    assert mask_of(pixels).mean() < 0.1
    assert mask_of(pixels, drop=["blur"]).all()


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
    plan, _, _ = read_all(path, size=128, mpp=2)
    assert plan.coords[:, 0].tolist() == [128, 256, 384]

    qc_picture(plan).save(tmp_path / "qc.png")
    hatched = (np.asarray(Image.open(tmp_path / "qc.png")) == (255, 200, 0)).all(axis=2)
    assert hatched[:, :120].mean() > 0.25
    assert not hatched[:, 256:].any()

    sheet = np.asarray(contact_sheet([("a" * 200, tmp_path / "qc.png"), ("b: unreadable", None)]))
    good, failed = (
        (half == (200, 30, 30)).all(axis=2).sum() for half in np.split(sheet, 2, axis=1)
    )
    assert good == 0 < failed
