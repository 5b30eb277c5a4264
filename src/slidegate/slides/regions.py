"""Square regions of a slide at the tiles' scale."""

from collections.abc import Callable

import numpy as np

from slidegate.slides.problems import DamagedRegion
from slidegate.slides.pyramid import Level, Pyramid, area_average, cheapest
from slidegate.slides.units import Box, Integers, Level0Pixels, Rgb, TilePixels

_FINE_ENOUGH = 8  # Pixels of a level along one pixel of a tile.


def region_reader(
    pyramid: Pyramid, corners: Integers, side: Level0Pixels, size: TilePixels
) -> Callable[[int], Rgb | None]:
    """Return a function from a row of `corners` to its (size, size, 3) pixels; None if damaged."""
    level = _level_for(pyramid, corners, side, size)
    read = level.reader(side // level.downsample)
    boxes = [Box(x, y, side, side).shrunk(level.downsample) for x, y in corners.tolist()]

    def read_region(row: int) -> Rgb | None:
        try:
            return area_average(read(boxes[row]), size, size)
        except DamagedRegion:
            return None

    return read_region


def _level_for(pyramid: Pyramid, corners: Integers, side: Level0Pixels, size: TilePixels) -> Level:
    """The cheapest level that gives what averaging level 0 would give."""
    step = int(np.gcd.reduce(corners, axis=None, initial=side))

    def fine(downsample: int) -> bool:
        return downsample == 1 or side >= _FINE_ENOUGH * size * downsample

    def suits(level: Level) -> bool:
        # A scanner's coarser level has compression artefacts of its own, and averaging twice
        # blurs unless the second step takes whole pixels. Encoders notice both.
        whole = side % (size * level.downsample) == 0
        exact = fine(level.stored_downsample) and (whole or fine(level.downsample))
        return exact and step % level.downsample == 0

    return cheapest(filter(suits, pyramid.levels))
