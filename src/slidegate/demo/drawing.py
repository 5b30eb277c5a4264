"""Draws a slide that looks a little like H&E, with a lesion whose cells show the labels."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

MPP = 0.5
_GLASS, _STROMA, _NUCLEUS = (243, 243, 245), (226, 168, 200), (84, 48, 130)
_HALO, _VESSEL = (246, 232, 242), (196, 62, 84)

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Tumour:
    """The labels of a synthetic tumour. Each field's docstring says how it is drawn."""

    idh_wildtype: bool
    """Crowded, elongated nuclei."""
    codeleted: bool
    """Nuclei in clear haloes."""
    cdkn_deleted: bool
    """Scattered giant nuclei."""
    nmp: bool
    """Red vessel rings."""


@dataclass(frozen=True)
class Drawing:
    pixels: Pixels
    tissue: NDArray[np.bool_]
    lesion: NDArray[np.bool_]


def draw_slide(
    tumour: Tumour, size: tuple[int, int], tint: NDArray[np.float64], seed: int
) -> Drawing:
    """Draw a slide of this width and height. `tint` scales each channel, as a lab's stain does."""
    random = np.random.default_rng(seed)
    width, height = size
    centre = np.array(size) * random.uniform(0.45, 0.55, 2)
    tissue = _blob(size, centre, 0.42, random)
    lesion = (
        _blob(size, centre + np.array(size) * random.uniform(-0.08, 0.08, 2), 0.33, random) & tissue
    )

    canvas = np.full((height, width, 3), _STROMA, np.uint8)
    for place in _scatter(tissue & ~lesion, 1500, random):
        cv2.circle(canvas, place, int(random.integers(3, 6)), _NUCLEUS, -1, cv2.LINE_AA)
    for place in _scatter(
        lesion, random.uniform(0.8, 1.3) * (330 if tumour.idh_wildtype else 700), random
    ):
        radius = int(random.integers(4, 7))
        if tumour.codeleted:
            cv2.circle(canvas, place, radius + 5, _HALO, -1, cv2.LINE_AA)
        axes = (2 * radius, radius - 2) if tumour.idh_wildtype else (radius, radius)
        cv2.ellipse(canvas, place, axes, random.uniform(0, 180), 0, 360, _NUCLEUS, -1, cv2.LINE_AA)
    for place in _scatter(lesion & tumour.cdkn_deleted, 12000, random):
        cv2.circle(canvas, place, int(random.integers(14, 20)), _NUCLEUS, -1, cv2.LINE_AA)
    for place in _scatter(lesion & tumour.nmp, 16000, random):
        cv2.circle(canvas, place, int(random.integers(16, 26)), _VESSEL, 6, cv2.LINE_AA)

    grain = cv2.resize(random.normal(1, 0.1, (height // 4, width // 4)).astype(np.float32), size)
    absorbed = (
        (255 - canvas) * grain[..., None] * (tint * random.uniform(0.9, 1.1)).astype(np.float32)
    )
    pixels = np.where(tissue[..., None], (255 - absorbed).clip(0, 255), _GLASS).astype(np.uint8)
    return Drawing(pixels, tissue, lesion)


def _blob(
    size: tuple[int, int], centre: NDArray[np.float64], share: float, random: np.random.Generator
) -> NDArray[np.bool_]:
    angles = np.linspace(0, 2 * np.pi, 120)
    waves = np.sum(
        [random.uniform(0, 0.07) * np.sin(n * angles + random.uniform(0, 7)) for n in (2, 3, 5)],
        axis=0,
    )
    outline = (
        centre
        + np.stack([np.cos(angles), np.sin(angles)], 1) * size * (share * (1 + waves))[:, None]
    )
    return cv2.fillPoly(np.zeros(size[::-1], np.uint8), [outline.astype(np.int32)], (1,)) > 0


def _scatter(
    area: NDArray[np.bool_], pixels_each: float, random: np.random.Generator
) -> list[list[int]]:
    places = random.integers(area.shape[::-1], size=(int(area.size / pixels_each), 2))
    return places[area[places[:, 1], places[:, 0]]].tolist()  # type: ignore[no-any-return]
