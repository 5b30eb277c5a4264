"""A small picture of the scanned area, from which the tissue mask is made."""

import math
from dataclasses import dataclass

import numpy as np

from slidegate.slides.opening import Slide
from slidegate.slides.problems import DamagedRegion
from slidegate.slides.pyramid import area_average
from slidegate.slides.units import WHITE, Box, Level0Pixels, MicronsPerPixel, Rgb


@dataclass(frozen=True)
class Overview:
    pixels: Rgb
    area: Box
    """What it shows, in level-0 pixels."""
    downsample: int
    mpp: MicronsPerPixel


def read_overview(slide: Slide, tile_side: Level0Pixels) -> Overview:
    downsample = 2 ** max(round(math.log2(min(4 / slide.mpp, tile_side / 8))), 0)
    level = max(
        (level for level in slide.pyramid.levels if downsample % level.downsample == 0),
        key=lambda level: level.downsample,
    )
    whole = slide.pyramid.bounds.shrunk(downsample)
    factor = downsample // level.downsample
    step = max(1024 // factor, 1)
    read = level.reader(step * factor)
    pixels = np.full((whole.height, whole.width, 3), WHITE, np.uint8)
    for y in range(whole.y, whole.y + whole.height, step):
        for x in range(whole.x, whole.x + whole.width, step):
            box = Box(x, y, step, step).overlap(whole)
            try:
                block = read(Box(*(length * factor for length in box)))
            except DamagedRegion:
                continue
            pixels[box.within(whole)] = area_average(block, box.width, box.height)
    area = Box(*(length * downsample for length in whole))
    return Overview(pixels, area, downsample, MicronsPerPixel(slide.mpp * downsample))
