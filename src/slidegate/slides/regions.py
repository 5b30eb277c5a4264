"""Square regions of a slide at the tiles' scale."""

from collections.abc import Callable

import numpy as np

from slidegate.slides.problems import DamagedRegion
from slidegate.slides.pyramid import Level, Pyramid, area_average, cheapest
from slidegate.slides.units import Box, Integers, Level0Pixels, Rgb, TilePixels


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
    """The cheapest level that holds the regions as whole pixels and need not be enlarged."""
    step = int(np.gcd.reduce(corners, axis=None, initial=side))
    return cheapest(
        level
        for level in pyramid.levels
        if level.sharp and step % level.downsample == 0 and side >= size * level.downsample
    )
