"""Units and array shapes, so that a length on one scale is not taken for one on another."""

from typing import NamedTuple, NewType

import numpy as np
from numpy.typing import NDArray

Microns = NewType("Microns", float)
MicronsPerPixel = NewType("MicronsPerPixel", float)
Level0Pixels = NewType("Level0Pixels", int)
TilePixels = NewType("TilePixels", int)

Rgb = NDArray[np.uint8]
"""(..., height, width, 3)."""
Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]

WHITE = 255


class Box(NamedTuple):
    """A rectangle, in pixels of whichever level or image it is used with."""

    x: int
    y: int
    width: int
    height: int

    def shrunk(self, factor: int) -> "Box":
        return Box(*(length // factor for length in self))

    def grown(self, factor: int) -> "Box":
        return Box(*(length * factor for length in self))

    def overlap(self, other: "Box") -> "Box":
        x, y = max(self.x, other.x), max(self.y, other.y)
        right = min(self.x + self.width, other.x + other.width)
        bottom = min(self.y + self.height, other.y + other.height)
        return Box(x, y, max(right - x, 0), max(bottom - y, 0))

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """The rows and columns that this box takes up in an array that holds `outer`."""
        x, y = self.x - outer.x, self.y - outer.y
        return slice(y, y + self.height), slice(x, x + self.width)
