"""Read the tiles of a plan."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from slidegate.runtime.threads import map_ahead
from slidegate.slides.grid import TilePlan
from slidegate.slides.opening import Slide
from slidegate.slides.pyramid import area_average
from slidegate.slides.regions import region_reader
from slidegate.slides.units import Integers, Level0Pixels, Rgb, TilePixels

# Neighbours share stored tiles, so one thread takes several in a row.
_TILES_PER_TASK = 32


@dataclass(frozen=True)
class TileGroup:
    """One context tile with its chosen children, or one tile if there is one magnification."""

    indices: Integers
    """(k,) rows of the plan's `coords`."""
    tiles: Rgb
    """(k, size, size, 3)."""
    context_row: int | None
    """Row of the plan's `context_coords`."""
    context: Rgb | None
    """(size, size, 3)."""


def read_tiles(slide: Slide, plan: TilePlan, threads: int = 1) -> Iterator[TileGroup]:
    """Yield the plan's tiles in its order. A group that touches damaged data is left out."""
    size, ratio, side = plan.tiles.size, plan.tiles.context_ratio, plan.tile_size_level0
    corners = plan.coords if plan.context_coords is None else plan.context_coords
    group_of = np.arange(len(corners)) if plan.context_index is None else plan.context_index
    starts = np.searchsorted(group_of, np.arange(len(corners) + 1)).tolist()
    places = ((plan.coords - corners[group_of]) // side).tolist()
    read = region_reader(
        slide.pyramid, corners, Level0Pixels(side * ratio), TilePixels(size * ratio)
    )

    def read_group(row: int) -> TileGroup | None:
        slide.check_open()
        if (region := read(row)) is None:
            return None
        if plan.stain:
            region = plan.stain.apply(region)
        first, last = starts[row], starts[row + 1]
        grid = region.reshape(ratio, size, ratio, size, 3)
        tiles = np.stack([grid[down, :, across] for across, down in places[first:last]])
        if ratio == 1:
            return TileGroup(np.arange(first, last), tiles, None, None)
        return TileGroup(np.arange(first, last), tiles, row, area_average(region, size, size))

    rows, step = range(len(corners)), max(_TILES_PER_TASK // ratio**2, 1)
    runs = [rows[start : start + step] for start in rows[::step]]

    def read_run(run: range) -> list[TileGroup | None]:
        return [read_group(row) for row in run]

    ahead = map_ahead(read_run, runs, threads=threads, ahead=2 * threads - 1)
    for groups in ahead if threads > 1 else map(read_run, runs):
        yield from filter(None, groups)
