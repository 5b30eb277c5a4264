"""Tell tissue from glass, ink, blur and black borders on a slide's overview.

No threshold comes from the slide's histogram, as Otsu's does: that would cut an all-tissue image
in two and lose pale tissue beside dark. Colours are optical densities against the slide's glass.
"""

from collections.abc import Collection
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from slidegate.slides.overview import Overview
from slidegate.slides.problems import not_brightfield
from slidegate.slides.pyramid import shrink
from slidegate.slides.units import WHITE, Mask, Microns, Rgb
from slidegate.study.tiles import Artefact

Plane = NDArray[np.float32]

_TEXTURE_MPP = 4.0
_COARSEST_FOR_BLUR = 10.0  # Beyond it nuclei merge, and dense tissue looks smooth.
_CELL = Microns(16)  # Colour is judged over several nuclei and what lies between them.
_GAP = Microns(80)  # Narrower gaps, such as fat cells and vessels, belong to the tissue.
_SPECK = Microns(48)
_COLOURED_INK_REACH, _BLACK_INK_REACH = Microns(3000), Microns(1500)
_LEAST_STAIN = 0.03


@dataclass(frozen=True)
class TissueMask:
    """Two masks of the overview's size, which never overlap."""

    tissue: Mask
    spoiled: Mask
    """Ink, blur and black."""


@dataclass(frozen=True)
class _Cells:
    colour: Rgb
    fine: Plane
    """Contrast between neighbouring pixels, in grey levels."""
    coarse: Plane
    """Contrast over a few pixels, which blur leaves nearly alone."""
    side: Microns

    def disc(self, diameter: Microns) -> NDArray[np.uint8]:
        width = int(diameter / self.side / 2) * 2 + 1
        return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width)), np.uint8)

    def morph(self, mask: Mask, operation: int, diameter: Microns) -> Mask:
        return cv2.morphologyEx(mask.view(np.uint8), operation, self.disc(diameter)) > 0


def find_tissue(overview: Overview, drop: Collection[Artefact]) -> TissueMask:
    cells = _measure(overview)
    darkest, brightest = _extremes(cells.colour)
    if (brightest < 40).mean() > 0.5 and (darkest > 120).mean() < 0.01:
        raise not_brightfield("The image is dark all over, as a fluorescence scan is")
    glass = _glass_colour(cells, darkest, brightest)
    density = np.log((glass + 1) / (cells.colour + np.float32(1))).clip(min=0)
    least, most = _extremes(density)
    # Shadows, dust and the coverslip's edge are grey: they dim all colours alike.
    stained = most - least > np.maximum(_LEAST_STAIN, 0.12 * most)

    spoiled = cells.morph(brightest < 30, cv2.MORPH_OPEN, _SPECK)
    if "ink" in drop:
        spoiled |= _ink(cells, density, darkest, brightest)
    if "blur" in drop and overview.mpp <= _COARSEST_FOR_BLUR:
        spoiled |= stained & _blur(cells, glass)
    tissue = cells.morph(stained & ~spoiled, cv2.MORPH_CLOSE, _GAP)
    tissue = cells.morph(tissue, cv2.MORPH_OPEN, _SPECK) & ~spoiled

    height, width = overview.pixels.shape[:2]
    tissue, spoiled = (resize_mask(mask, width, height) for mask in (tissue, spoiled))
    if overview.damaged is not None:
        # Planned like the tissue around it, so that its tiles are counted as lost.
        rim = cv2.dilate(tissue.view(np.uint8), np.ones((15, 15), np.uint8))
        tissue |= _touching(overview.damaged, rim > 0) & ~spoiled
    return TissueMask(tissue, spoiled)


def resize_mask(mask: Mask, width: int, height: int) -> Mask:
    nearest = cv2.INTER_NEAREST_EXACT
    return cv2.resize(mask.view(np.uint8), (width, height), interpolation=nearest).view(bool)


def _measure(overview: Overview) -> _Cells:
    pixels, mpp = overview.pixels, float(overview.mpp)
    if (factor := round(_TEXTURE_MPP / mpp)) > 1:
        pixels, mpp = shrink(pixels, factor), mpp * factor
    factor = max(round(_CELL / mpp), 1)
    green = cv2.extractChannel(pixels, 1)  # Both haematoxylin and eosin absorb it most.
    soft = cv2.GaussianBlur(green, (3, 3), 0)
    softer = cv2.GaussianBlur(soft, (9, 9), 2)

    def contrast(one: cv2.typing.MatLike, other: cv2.typing.MatLike) -> Plane:
        # In quarters of a grey level, so that glass's faint noise survives 8-bit averaging.
        quarters = np.asarray(cv2.convertScaleAbs(cv2.absdiff(one, other), alpha=4), np.uint8)
        return np.asarray(cv2.blur(shrink(quarters, factor) / np.float32(4), (5, 5)), np.float32)

    fine, coarse = contrast(green, soft), contrast(soft, softer)
    return _Cells(shrink(pixels, factor), fine, coarse, Microns(mpp * factor))


def _extremes(image: NDArray[np.uint8] | Plane) -> tuple[Plane, Plane]:
    """The least and the greatest channel. Far faster than reducing along the last axis."""
    red, green, blue = (np.asarray(plane, np.float32) for plane in cv2.split(image))
    return np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)


def _glass_colour(cells: _Cells, darkest: Plane, brightest: Plane) -> Plane:
    # Pure white is where the scanner did not go.
    glass = (cells.fine < 0.8) & (darkest > 170) & (darkest < WHITE) & (brightest - darkest < 24)
    if glass.mean() < 0.01:
        return np.full(3, WHITE, np.float32)
    return np.asarray(np.median(cells.colour[glass], axis=0), np.float32)


def _ink(cells: _Cells, density: Plane, darkest: Plane, brightest: Plane) -> Mask:
    """Thin ink over tissue has a stain's colour, so it counts only beside unmistakable ink."""
    red, green, blue = cv2.split(density)
    # No H&E absorbs more red than green.
    cool = red > 1.15 * green + 0.1, (red > 0.9 * green) & (red > 0.15)
    # Purer than blood.
    warm = (green - red > 1.7) & (blue - red > 1.4), (blue - red > 0.35) & (blue > 0.62 * green)
    black = brightest < 45, (brightest < 135) & (brightest - darkest < 55)
    kinds = [(cool, _COLOURED_INK_REACH), (warm, _COLOURED_INK_REACH), (black, _BLACK_INK_REACH)]
    ink = np.zeros(red.shape, bool)
    for (certain, possible), reach in kinds:
        if (seeds := cells.morph(certain, cv2.MORPH_OPEN, _SPECK)).any():
            distance = cv2.distanceTransform((~seeds).view(np.uint8), cv2.DIST_L2, 3)
            strokes = cells.morph(possible | seeds, cv2.MORPH_OPEN, _SPECK)
            ink |= _touching(strokes & (distance * cells.side < reach), seeds)
    return cells.morph(ink, cv2.MORPH_DILATE, _GAP)


def _blur(cells: _Cells, glass: Plane) -> Mask:
    """Contrast is weighed against the depth of the stain, so that pale is not taken for blurred."""
    depth = cv2.blur(glass[1] - cells.colour[..., 1], (5, 5))
    featureless = cells.fine < np.maximum(0.01 * depth, 0.3)
    soft = (cells.fine < 0.5 * cells.coarse) & (cells.fine < 0.04 * depth)
    return cells.morph(featureless | soft, cv2.MORPH_OPEN, _GAP)


def _touching(regions: Mask, seeds: Mask) -> Mask:
    """The connected parts of `regions` that hold a seed."""
    count, labels = cv2.connectedComponents(regions.view(np.uint8))
    seeded = np.bincount(labels[seeds & regions], minlength=count) > 0
    return np.asarray(seeded.take(np.asarray(labels, np.int32)))
