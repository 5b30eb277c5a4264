"""What every reader gives: the levels of an image, and what its file says about it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from slidegate.slides.problems import too_large, unreadable
from slidegate.slides.units import Box, Rgb

# Several times a whole glass slide scanned at 80x.
_LONGEST_SIDE, _MOST_PIXELS = 1_000_000, 200_000_000_000

ReadBox = Callable[[Box], Rgb]
"""Reads a box, in a level's own pixels, from any thread. White where nothing was scanned.

The result must not be written to. Raises `DamagedRegion`.
"""


@dataclass(frozen=True)
class Level:
    """A slide's image at one resolution."""

    downsample: int
    """Level-0 pixels along one side of a pixel of this level."""
    reader: Callable[[int], ReadBox]
    """Starts a pass over the level, in bands of about the given height from top to bottom."""
    reduction: int = 1
    """Above 1, this level is not stored: the codec makes it from one that many times finer."""
    in_one_piece: bool = False
    """Whether the level is compressed as a whole, so that any damage spoils all of it."""

    @property
    def stored_downsample(self) -> int:
        return self.downsample // self.reduction


@dataclass(frozen=True)
class Pyramid:
    """A slide's levels, and the scale that its file states."""

    reader_name: str
    size: tuple[int, int]
    bounds: Box
    """The scanned part of level 0."""
    levels: Sequence[Level]
    stated_mpp: tuple[float, float] | None = None
    objective: float | None = None


def cheapest(levels: Iterable[Level]) -> Level:
    """Return the coarsest stored level at its greatest reduction, so that all readers agree."""
    return max(levels, key=lambda level: (level.stored_downsample, level.reduction))


def check_size(size: tuple[int, int]) -> None:
    """Refuse an image that has no pixels, or more than any scanner makes."""
    width, height = size
    if min(size) < 1:
        raise unreadable("it holds an image without pixels")
    if max(size) > _LONGEST_SIDE or width * height > _MOST_PIXELS:
        raise too_large(
            f"The file claims {width:,} × {height:,} pixels, more than any scanner makes. "
            "Its header is damaged: copy or download it again."
        )


def whole_downsample(base: tuple[int, int], size: tuple[int, int]) -> int | None:
    """Return the whole factor that gives `size` from `base`, however the scanner rounded."""
    rough = max(base) / max(size)
    for factor in (2 ** round(np.log2(rough)), round(rough)):
        misfits = (abs(b / factor - s) - s / 1000 for b, s in zip(base, size, strict=True))
        if factor >= 1 and max(misfits) < 2:
            return int(factor)
    return None


def area_average(pixels: Rgb, width: int, height: int) -> Rgb:
    """Resize by averaging over areas. All readers resample with this, so that they agree."""
    if pixels.shape[:2] == (height, width):
        return pixels
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA), np.uint8)


def shrink(pixels: Rgb, factor: int) -> Rgb:
    """Average whole blocks of pixels, and drop what is left over at the right and the bottom."""
    height, width = (max(length // factor, 1) for length in pixels.shape[:2])
    return area_average(pixels[: height * factor, : width * factor], width, height)
