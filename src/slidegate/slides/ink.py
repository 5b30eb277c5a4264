"""Find pen marks on a slide's overview.

Colour alone cannot: a thick section is as dark as black ink, blood as red as red ink, and an
immunostain's haematoxylin as blue as blue ink. But a stain lies in nuclei and fibres, so more of it
gives more contrast. Ink lies on the coverslip as a veil, and adds density without contrast.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from slidegate.slides.cells import SPECK, Cells, Plane, touching
from slidegate.slides.units import Mask, Microns

# Textures. In red, H&E has 0.1 to 0.4. In green, smooth muscle has as little as 0.05.
_SURELY_VEILED, _PERHAPS_VEILED, _CLEAR = 0.04, 0.08, 0.25
_REACH = Microns(3000)
_FRINGE = Microns(40)


def find_ink(cells: Cells, stained: Mask) -> Mask:
    """Return the unmistakable ink, with the thinner ink that is joined to it."""
    ink = np.zeros_like(stained)
    for certain, possible in (_green_blue_or_black(cells, stained), _red(cells, stained)):
        if (seeds := cells.opened(certain, SPECK)).any():
            strokes = cells.opened(possible | seeds, SPECK) & (cells.distance_to(seeds) < _REACH)
            ink |= touching(strokes, seeds)
    return cells.widened(ink, _FRINGE)


@dataclass(frozen=True)
class _Veil:
    """The signs of ink in one colour channel."""

    surely: Mask
    perhaps: Mask
    """Both mark too little contrast for the density."""
    excess: Plane
    """How much denser each cell is than the slide's usual tissue."""
    is_pink: bool
    """Whether that tissue absorbs mostly green, as H&E does and an immunostain does not."""
    stands_out: Mask
    """Far denser than a pink slide's tissue. Here a hue that H&E cannot have is enough."""

    @classmethod
    def in_channel(cls, cells: Cells, stained: Mask, contrast: Plane, channel: int) -> Self:
        if cells.shows_nuclei:
            texture = cells.texture(contrast, channel)
        else:  # Then colour has to decide.
            texture = np.full_like(contrast, _SURELY_VEILED)
        surely, density = texture < _SURELY_VEILED, cells.density[channel]
        tissue = stained & ~surely
        usual = [np.median(plane[tissue]) if tissue.any() else 0 for plane in cells.density]
        excess = density - np.float32(usual[channel])
        is_pink = bool(max(usual[0], usual[2]) < 0.8 * usual[1])
        stands_out = is_pink & (excess > 0.9) & (texture < _CLEAR)
        return cls(surely, texture < _PERHAPS_VEILED, excess, is_pink, stands_out)


def _green_blue_or_black(cells: Cells, stained: Mask) -> tuple[Mask, Mask]:
    """These inks absorb red. Returns where one is certain, and where it is possible."""
    red, green, blue = cells.density
    veil = _Veil.in_channel(cells, stained, cells.red_contrast, 0)
    # Strong DAB is smooth and nearly black, but no pen is brown.
    perhaps = veil.perhaps & ~((blue > 1.05 * green) & (green > 1.15 * red))
    cool = red > 1.15 * green + 0.1
    grey = (red > 0.85 * green) & (blue > 0.7 * green) & (blue < 1.1 * red)
    possible = perhaps & (veil.surely | (veil.excess > 0.35))
    if veil.is_pink:  # Thin green ink turns H&E grey, and leaves it much of its contrast.
        possible |= (red > 0.9 * green) & (perhaps | grey)
    black = (cells.brightest < 45) & (veil.excess > 0.6)
    smoky = veil.surely & (red > 0.8) & (red > 0.75 * green)  # Blurred H&E would be pinker.
    certain = (possible & perhaps & (cool | black | smoky)) | (veil.stands_out & (cool | grey))
    # Over dark H&E, blue ink absorbs as much green as red, but no stain is so deep a blue.
    pure_blue = (red - blue > 0.9) & (red > 0.8 * green) & (veil.excess > 0.9)
    return certain | (pure_blue & perhaps), (possible & (red > 0.15)) | pure_blue


def _red(cells: Cells, stained: Mask) -> tuple[Mask, Mask]:
    red, green, blue = cells.density
    veil = _Veil.in_channel(cells, stained, cells.green_contrast, 1)
    # Eosin lets more blue through, and DAB less.
    reddish = (blue - red > 0.2) & (blue > 0.55 * green) & (blue < 1.15 * green)
    on_glass = (red < 0.17 * green) & (blue > 0.65 * green)
    possible = reddish & veil.perhaps & (on_glass | (veil.excess > 0.35))
    purer_than_blood = (green - red > 1.5) & (blue - red > 1.25) & (veil.excess > 0.6)
    certain = possible & (purer_than_blood | veil.surely)
    return certain | (reddish & purer_than_blood & veil.stands_out), possible
