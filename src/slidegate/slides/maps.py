"""A value for each tile of a slide."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from slidegate.slides.units import Integers, Level0Pixels

Kind = Literal["share", "alone", "attention"]
"""A tile's share of a class's score; the score that it gets alone; or its attention weight."""


@dataclass(frozen=True)
class TileMap:
    """One value for each tile of a slide, to be drawn as a heatmap."""

    name: str
    """A task, or a layer of attention."""
    kind: Kind
    values: NDArray[np.float32]
    """(N,) Attention has a mean of 1. The other kinds are above 0 where they favour the class."""
    favours: str = ""
    """The class that was predicted for the task."""

    @property
    def label(self) -> str:
        return f"{self.name}: {self.favours or 'attention'}"

    def top(self, count: int) -> Integers:
        """The rows of the highest values. None of them speaks against the class."""
        rows = np.argsort(-self.values, kind="stable")[:count]
        return rows[self.values[rows] > 0]


@dataclass(frozen=True)
class SlideMaps:
    """A slide's tile maps, and where its tiles lie."""

    coords: Integers
    """(N, 2) level-0 x, y of each tile's top left corner."""
    side: Level0Pixels
    maps: list[TileMap]
