"""Tell tissue from glass, ink, blur and black borders on a slide's overview.

No threshold comes from the slide's histogram, as Otsu's does: that would cut an all-tissue image
in two and lose pale tissue beside dark. Tissue is known by its detail, which glass lacks whatever
its tint. In doubt it is kept, since losing tumour is worse than keeping some ink.
"""

from collections.abc import Collection
from dataclasses import dataclass

import cv2
import numpy as np

from slidegate.slides.cells import SPECK, Cells, touching
from slidegate.slides.ink import find_ink
from slidegate.slides.overview import Overview
from slidegate.slides.problems import not_brightfield
from slidegate.slides.units import Mask, Microns
from slidegate.study.tiles import Artefact

_GAP = Microns(112)  # Narrower gaps, such as fat cells and vessels, belong to the tissue.
_DUST, _LEAST_FRAGMENT = Microns(64), Microns(90)
_LEAST_BLUR = Microns(112)  # A narrower smooth spot is colloid, mucin or hyaline.
_WIDEST_STROKE = Microns(1500)
_LEAST_DETAIL = 1.0  # Grey levels. The membranes of pale fat have little more.
_LEAST_STAIN, _DEEP_STAIN = 0.03, 0.2


@dataclass(frozen=True)
class TissueMask:
    """Masks of the overview's size."""

    tissue: Mask
    spoiled: Mask
    """Ink, blur and black. It never overlaps `tissue`."""
    inked: Mask
    """The tissue that lies under ink. Like `blurred`, it is part of `spoiled`."""
    blurred: Mask


def find_tissue(overview: Overview, drop: Collection[Artefact]) -> TissueMask:
    """Return where the tissue is, less the artefacts in `drop`."""
    cells = Cells.of(overview)
    _require_brightfield(cells)
    stained, faint = _stained(cells)
    nothing = np.zeros_like(stained)
    ink = find_ink(cells, stained) if "ink" in drop else nothing
    blur = _blurred(cells, stained & ~ink) if "blur" in drop else nothing
    spoiled = ink | blur | _black(cells)
    # Membranes form a net. Dust lies in specks, which must go before the gaps are closed.
    tissue = cells.closed(cells.without_islands((stained | faint) & ~spoiled, _DUST), _GAP)
    tissue = cells.without_islands(cells.opened(tissue, SPECK), _LEAST_FRAGMENT) & ~spoiled

    masks = tissue, spoiled, _tissue_under(ink, cells, tissue | blur), blur
    mask = TissueMask(*(resize_mask(part, *overview.pixels.shape[1::-1]) for part in masks))
    if overview.damaged is not None:
        # Planned like the tissue around it, so that its tiles are counted as damaged.
        rim = cv2.dilate(mask.tissue.view(np.uint8), np.ones((15, 15), np.uint8))
        mask.tissue[touching(overview.damaged, rim > 0) & ~mask.spoiled] = True
    return mask


def resize_mask(mask: Mask, width: int, height: int) -> Mask:
    if not mask.any():  # Untouched zeros take no memory.
        return np.zeros((height, width), bool)
    nearest = cv2.INTER_NEAREST_EXACT
    return cv2.resize(mask.view(np.uint8), (width, height), interpolation=nearest).view(bool)


def _require_brightfield(cells: Cells) -> None:
    """A thick section is dark too, but it lets both red and blue through."""
    middle = sum(cells.channels) - cells.darkest - cells.brightest
    dark = (cells.brightest < 40) & (middle < 12)
    if dark.mean() > 0.5 and (cells.darkest > 120).mean() < 0.01:
        raise not_brightfield("The image is dark all over, as a fluorescence scan is")


def _stained(cells: Cells) -> tuple[Mask, Mask]:
    """Return the cells that hold stain, and those with no more than a fine line, as fat has."""
    least, most = np.minimum.reduce(cells.density), np.maximum.reduce(cells.density)
    noise = np.median(cells.dark_detail[cells.glass]) if cells.glass.any() else 0
    detailed = cells.dark_detail > max(_LEAST_DETAIL, 2.5 * noise)
    # Shadows, dust and the coverslip's edge are grey: they dim all colours alike.
    coloured = most - least > 0.12 * most
    # Old mountant yellows unevenly, so a yellow or brown cell is stained only if it has detail.
    red, green, blue = cells.density
    deep = (np.maximum(red, green) > _DEEP_STAIN) & (blue < np.maximum(red, green))
    visible = most > _LEAST_STAIN
    return visible & coloured & (deep | cells.closed(detailed, _GAP)), ~visible & detailed


def _blurred(cells: Cells, stained: Mask) -> Mask:
    if not cells.shows_nuclei:
        return np.zeros_like(stained)
    fine, coarse = (cells.texture(c, 1) for c in (cells.fine_contrast, cells.green_contrast))
    featureless, soft = fine < 0.012, (fine < 0.04) & (fine < 0.35 * coarse)
    return cells.opened(stained & (featureless | soft), _LEAST_BLUR)


def _black(cells: Cells) -> Mask:
    """What a scanner puts where it saw nothing. The darkest tissue still has contrast."""
    dark = cells.brightest < 30
    flat = cells.opened(dark & (cells.red_contrast < 1), SPECK)
    return dark & cells.widened(flat, SPECK)


def _tissue_under(ink: Mask, cells: Cells, tissue: Mask) -> Mask:
    """Thin ink lets the tissue show. Under opaque ink, it is taken to run on from side to side."""
    if not ink.any():
        return ink
    shows = cells.opened(cells.green_contrast > 0.04 * cells.channels[1] + 0.5, _GAP)
    scanned = cells.brightest > 5  # A scanner's own black is darker than any ink.
    # A stroke around a biopsy has glass on one side at least.
    inland = 2 * cells.distance_to(tissue) < cells.distance_to(~(tissue | ink))
    return ink & scanned & (shows | (inland & cells.bridged(tissue, _WIDEST_STROKE)))
