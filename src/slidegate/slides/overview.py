"""A small picture of the scanned area, from which the tissue mask is made."""

import math
from dataclasses import dataclass

import numpy as np

from slidegate.slides.opening import Slide
from slidegate.slides.problems import DamagedRegion, unreadable
from slidegate.slides.pyramid import Level, cheapest, shrink
from slidegate.slides.units import WHITE, Box, Level0Pixels, Mask, MicronsPerPixel, Rgb

_WANTED_MPP = 4.0  # Fine enough to tell sharp nuclei from blurred ones.
_PIXELS_ALONG_A_TILE = 8
_MOST_PIXELS = 48_000_000
_BLOCK, _SMALLEST_BLOCK = 2048, 256


@dataclass(frozen=True)
class Overview:
    pixels: Rgb
    area: Box
    """What it shows, in level-0 pixels."""
    downsample: int
    mpp: MicronsPerPixel
    damaged: Mask | None
    """Where no level could be decoded; None if everything could."""


def read_overview(slide: Slide, tile_side: Level0Pixels) -> Overview:
    """Read the slide at a scale that is fine enough for its tissue mask and fits in memory."""
    bounds = slide.pyramid.bounds
    wanted = min(_WANTED_MPP / slide.mpp, tile_side / _PIXELS_ALONG_A_TILE)
    affordable = math.sqrt(bounds.width * bounds.height / _MOST_PIXELS)
    downsample = 2 ** max(round(math.log2(wanted)), math.ceil(math.log2(affordable)), 0)
    return overview_at(slide, downsample)


def overview_at(slide: Slide, downsample: int) -> Overview:
    """The scanned area, with one pixel for each `downsample` of level 0: a power of two."""
    canvas = _Canvas(slide, downsample)
    canvas.paint(canvas.box, 0)
    area = canvas.box.grown(downsample)
    damaged = canvas.damaged if canvas.damaged_pixels else None
    return Overview(
        canvas.pixels, area, downsample, MicronsPerPixel(slide.mpp * downsample), damaged
    )


class _Canvas:
    """Paints the overview in blocks, turning to finer levels where a coarse one is damaged."""

    def __init__(self, slide: Slide, downsample: int) -> None:
        self.box = slide.pyramid.bounds.shrunk(downsample)
        self.pixels = np.full((self.box.height, self.box.width, 3), WHITE, np.uint8)
        self.damaged = np.zeros(self.pixels.shape[:2], bool)
        self.damaged_pixels = 0
        self._downsample = downsample
        self._levels: list[Level] = []
        usable = [level for level in slide.pyramid.levels if downsample % level.downsample == 0]
        while usable:
            self._levels.append(level := cheapest(usable))
            usable = [each for each in usable if each.stored_downsample < level.stored_downsample]
        self._readers = [level.reader(_BLOCK) for level in self._levels]

    def paint(self, box: Box, choice: int) -> None:
        factor = self._downsample // self._levels[choice].downsample
        for block in _blocks(box, max(_BLOCK // factor, 1)):
            try:
                pixels = self._readers[choice](block.grown(factor))
            except DamagedRegion as error:
                self._work_around(block, choice, error)
            else:
                self.pixels[block.within(self.box)] = shrink(pixels, factor)

    def _work_around(self, block: Box, choice: int, error: DamagedRegion) -> None:
        level, side = self._levels[choice], max(block.width, block.height)
        stored_side = side * self._downsample // level.stored_downsample
        if side > 1 and stored_side > _SMALLEST_BLOCK and not level.in_one_piece:
            for part in _blocks(block, -(-side // 2)):
                self.paint(part, choice)
        elif choice + 1 < len(self._levels):
            self.paint(block, choice + 1)
        else:
            self.damaged[block.within(self.box)] = True
            self.damaged_pixels += block.width * block.height
            if level.in_one_piece or self.damaged_pixels > self.damaged.size / 2:
                raise unreadable(f"its image data is truncated or damaged ({error})") from error


def _blocks(box: Box, side: int) -> list[Box]:
    return [
        Box(x, y, side, side).overlap(box)
        for y in range(box.y, box.y + box.height, side)
        for x in range(box.x, box.x + box.width, side)
    ]
