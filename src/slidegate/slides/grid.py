"""Decide which tiles of a slide to read."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from slidegate.slides.losses import TissueLoss
from slidegate.slides.opening import Slide
from slidegate.slides.outline_choice import OutlineFile, mostly_inside
from slidegate.slides.overview import Overview, read_overview
from slidegate.slides.problems import SlideProblem, too_large
from slidegate.slides.regions import region_reader
from slidegate.slides.sampling import spread_evenly
from slidegate.slides.scale import tile_side
from slidegate.slides.stain import StainMap
from slidegate.slides.tissue import TissueMask, find_tissue
from slidegate.slides.units import Integers, Level0Pixels, Mask, MicronsPerPixel, TilePixels
from slidegate.study.tiles import Tiles

_MOST_SPOILED = 0.25
_MOST_GRID_CELLS = 4_000_000
_STAIN_SAMPLE_TILES = 64


@dataclass(frozen=True)
class Survey:
    """Where a slide's tissue lies on its grid of tiles. There may be none."""

    overview: Overview
    mask: TissueMask
    origin: Integers
    """Level-0 x, y of the grid's corner."""
    side: Level0Pixels
    usable: Mask
    """(rows, columns) of the grid."""
    loss: TissueLoss
    outline: Any = None
    """The area within which tiles are taken, as a shapely geometry. None for the whole slide."""


@dataclass(frozen=True)
class TilePlan:
    """The tiles that were chosen for a slide's bag."""

    tiles: Tiles
    coords: Integers
    """(N, 2) level-0 x, y of each tile's top left corner. Tiles of one context are adjacent."""
    context_coords: Integers | None
    """(M, 2), row by row; None with one magnification."""
    context_index: Integers | None
    """(N,) each tile's row in `context_coords`."""
    tile_size_level0: Level0Pixels
    mpp: MicronsPerPixel
    """The tiles' true pixel size, within `tiles.tolerance` of the one asked for."""
    tissue_tiles: int
    """How many tiles there were to choose from."""
    overview: Overview
    mask: TissueMask
    stain: StainMap | None
    outline: Any = None


def survey_slide(slide: Slide, tiles: Tiles, outlines: OutlineFile | None = None) -> Survey:
    """Mask the slide, and judge each tile of its grid."""
    slide.check_open()
    side = tile_side(slide.mpp, tiles)
    origin, columns, rows = _lay_grid(slide, side, tiles)
    outline = outlines.area(*slide.pyramid.bounds) if outlines else None
    overview = read_overview(slide, side)
    mask = find_tissue(overview, tiles.drop)
    tissue, spoiled, inked, blurred = (
        _shares(overview, part, origin, columns, rows, side)
        for part in (mask.tissue, mask.spoiled, mask.inked, mask.blurred)
    )
    usable = ((tissue >= tiles.min_tissue) & (spoiled <= _MOST_SPOILED)) | (tiles.min_tissue == 0)
    lost = ~usable & (tissue + inked + blurred >= tiles.min_tissue)
    if outline is not None:
        wanted = usable | lost
        wanted[wanted] = mostly_inside(outline, origin + np.argwhere(wanted)[:, ::-1] * side, side)
        usable, lost = usable & wanted, lost & wanted
    count = max(usable.sum() + lost.sum(), 1)
    loss = TissueLoss(
        lost_to_ink=round(float((lost & (inked > blurred)).sum() / count), 3),
        lost_to_blur=round(float((lost & (blurred >= inked) & (blurred > 0)).sum() / count), 3),
    )
    return Survey(overview, mask, origin, side, usable, loss, outline)


def plan_tiles(slide: Slide, tiles: Tiles, survey: Survey | None = None) -> TilePlan:
    """Choose the tiles of the slide's bag. Give its `survey`, if it has been made already."""
    survey = survey or survey_slide(slide, tiles)
    origin, side, columns = survey.origin, survey.side, survey.usable.shape[1]
    cells = np.argwhere(survey.usable)[:, ::-1]
    if not len(cells):
        cause = "it shows only glass, darkness, ink, or tissue that is far out of focus"
        if survey.loss.is_large:
            cause = f"it loses {survey.loss}"
        place = "of the slide" if survey.outline is None else "within the slide's outlines"
        if survey.outline is not None and not survey.loss.is_large:
            cause = "what `drop` leaves of them lies on glass, or is smaller than half a tile"
        raise SlideProblem(
            "no_tissue",
            f"No tile {place} is at least {tiles.min_tissue:.0%} clean tissue: {cause}. Look "
            "at its picture. A study sets these limits in tiles.min_tissue and tiles.drop.",
        )

    ratio = tiles.context_ratio
    numbers, parent_of, children = np.unique(
        cells // ratio @ (1, columns), return_inverse=True, return_counts=True
    )
    parents = np.column_stack([numbers % columns, numbers // columns])
    chosen = spread_evenly(parents, children, tiles.limit or len(cells))
    by_parent = np.argsort(parent_of, kind="stable")
    kept = by_parent[np.isin(parent_of[by_parent], chosen)][: tiles.limit]
    return TilePlan(
        tiles=tiles,
        coords=origin + cells[kept] * side,
        context_coords=origin + parents[chosen] * side * ratio if ratio > 1 else None,
        context_index=np.searchsorted(chosen, parent_of[kept]) if ratio > 1 else None,
        tile_size_level0=side,
        mpp=MicronsPerPixel(slide.mpp * side / tiles.size),
        tissue_tiles=len(cells),
        overview=survey.overview,
        mask=survey.mask,
        stain=_fit_stain(slide, cells, origin, side, tiles) if tiles.stain else None,
        outline=survey.outline,
    )


def _fit_stain(
    slide: Slide, cells: Integers, origin: Integers, side: Level0Pixels, tiles: Tiles
) -> StainMap:
    """Fit the stains on a separate sample, so that `tiles.limit` cannot change a tile's colours."""
    chosen = cells[spread_evenly(cells, np.ones(len(cells), np.int64), _STAIN_SAMPLE_TILES)]
    read = region_reader(slide.pyramid, origin + chosen * side, side, TilePixels(tiles.size))
    sample = [tile[::3, ::3] for tile in map(read, range(len(chosen))) if tile is not None]
    return StainMap.fit(np.array(sample, np.uint8))


def _lay_grid(slide: Slide, side: Level0Pixels, tiles: Tiles) -> tuple[Integers, int, int]:
    """Return the grid's x, y, and how many whole tiles fit across and down the scanned area."""
    bounds = slide.pyramid.bounds
    # Start on a pixel of every level that could serve the tiles.
    step = 2 ** int(np.log2(max(side // tiles.size, 1)))
    x, y = -(-bounds.x // step) * step, -(-bounds.y // step) * step
    columns, rows = (bounds.x + bounds.width - x) // side, (bounds.y + bounds.height - y) // side
    if columns < 1 or rows < 1:
        raise SlideProblem(
            "too_small",
            f"The image, {bounds.width:,} × {bounds.height:,} pixels at {slide.mpp:.4g} µm, is "
            f"smaller than one tile ({side:,} pixels a side). Check its pixel size, or lower "
            "`tiles.size`.",
        )
    if columns * rows > _MOST_GRID_CELLS:
        raise too_large(
            f"The slide would have {columns * rows:,} tiles. Check its pixel size, or raise "
            "`tiles.size` or `tiles.mpp`."
        )
    return np.array([x, y], np.int64), columns, rows


def _shares(
    overview: Overview, mask: Mask, origin: Integers, columns: int, rows: int, side: Level0Pixels
) -> NDArray[np.float64]:
    """Return the share of each tile that the mask covers, as (rows, columns)."""
    if not mask.any():
        return np.zeros((rows, columns))

    def edges(start: int, count: int, length: int) -> Integers:
        exact = (start + side * np.arange(count + 1)) / overview.downsample
        return np.rint(exact).astype(np.int64).clip(0, length)

    xs = edges(origin[0] - overview.area.x, columns, mask.shape[1])
    ys = edges(origin[1] - overview.area.y, rows, mask.shape[0])
    sums = cv2.integral(mask.view(np.uint8))[np.ix_(ys, xs)]
    areas = np.outer(np.diff(ys), np.diff(xs)).clip(min=1)
    return np.asarray(np.diff(np.diff(sums, axis=0), axis=1) / areas)
