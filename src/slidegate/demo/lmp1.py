"""The LMP1 demo's cohorts, whose positive tumours have haloed nuclei, and its tissue patches."""

from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from slidegate.demo.cohort import draw_cohort
from slidegate.demo.drawing import Tumour, draw_slide

_PATCH, _PATCH_SLIDES = 128, 10


def draw_lmp1(folder: Path, size: tuple[int, int] = (1024, 768)) -> None:
    """Write the slides, tables and tissue patches of the LMP1 demo."""
    for name, patients in (("internal", 48), ("external", 36)):
        draw_cohort(folder, name, patients=patients, size=size, case=_case)
    _draw_patches(folder / "patches")


def _case(number: int) -> tuple[Tumour, dict[str, int]]:
    positive = number % 3 == 0
    proportion, intensity = (60 + number % 40, 2 + number % 2) if positive else (number % 90, 1)
    cells = {"Proportion": proportion, "Intensity": intensity, "LMP1 score": proportion * intensity}
    return Tumour(False, positive, number % 4 == 0, False), cells


def _draw_patches(folder: Path) -> None:
    """Cut patches from extra slides, wherever a patch is nearly all tumour or all stroma."""
    width, height = size = 1280, 1024
    for number in range(_PATCH_SLIDES):
        drawing = draw_slide(_case(number)[0], size, np.ones(3), number)
        for y, x in product(range(0, height, _PATCH), range(0, width, _PATCH)):
            place = np.s_[y : y + _PATCH, x : x + _PATCH]
            lesion, tissue = drawing.lesion[place].mean(), drawing.tissue[place].mean()
            if tissue > 0.2 and not 0.2 <= lesion <= 0.8:
                name = "TUM" if lesion > 0.8 else "STR"
                (folder / name).mkdir(parents=True, exist_ok=True)
                Image.fromarray(drawing.pixels[place]).save(folder / name / f"{number}-{x}-{y}.jpg")
