"""How large a slide's pixels are, and how many of them make a tile."""

import math

from slidegate.slides.problems import SlideProblem, too_large
from slidegate.slides.pyramid import Pyramid
from slidegate.slides.units import Level0Pixels, MicronsPerPixel
from slidegate.study.tiles import Tiles

# From oil immersion to an overview. Print resolutions (72 to 600 dpi) lie above it.
_PLAUSIBLE_MPP = (0.05, 40.0)
_LONGEST_SLIDE_MM = 250
_SQUARE_WITHIN = 0.02
_ENLARGED_AT_MOST = 1.12  # Scanners' 20x goes up to 0.55 µm per pixel.
# How many times its objective's usual pixel size a file states when a decimal point has slipped.
# An export shrunk by 8 or 16 that still names the scan's objective lies just outside.
_TENFOLD = (8.6, 13.5)
_A_TENTH_OR_LESS = 1 / 6
_HOW_TO_STATE = (
    "State it in µm per pixel: `cohorts.<name>.mpp` in the study, an `mpp` column in the "
    "cohort's table, or `--mpp` for `predict`."
)


def pixel_size(pyramid: Pyramid, override: float | None) -> tuple[MicronsPerPixel, str]:
    """Return the pixel size and where it came from. It is never guessed from the objective."""
    mpp, source = _pixel_size(pyramid, override)
    if (millimetres := max(pyramid.bounds[2:]) * mpp / 1000) > _LONGEST_SLIDE_MM:
        raise too_large(
            f"At {mpp:g} µm per pixel the scan would be {millimetres:,.0f} mm long, more than any "
            f"glass slide, so that pixel size is wrong. {_HOW_TO_STATE}"
        )
    return mpp, source


def _pixel_size(pyramid: Pyramid, override: float | None) -> tuple[MicronsPerPixel, str]:
    if override is not None:
        if not _plausible(override):
            raise _no_pixel_size(f"The pixel size given, {override:g} µm, is not plausible.")
        return MicronsPerPixel(float(override)), "override"
    objective = pyramid.objective
    hint = f" It names a {objective:g}x objective, which does not fix one." if objective else ""
    if pyramid.stated_mpp is None:
        raise _no_pixel_size(f"The file states no pixel size.{hint}")
    x, y = pyramid.stated_mpp
    if not (_plausible(x) and _plausible(y)):
        raise _no_pixel_size(f"The file's pixel size, {x:g} µm, is not plausible.{hint}")
    if not math.isclose(x, y, rel_tol=_SQUARE_WITHIN):
        raise _no_pixel_size(f"The file's pixels are not square: {x:g} × {y:g} µm.")
    mpp = MicronsPerPixel((x + y) / 2)
    if not (objective and objective > 0):
        return mpp, "file"
    usual = 10 / objective  # What scanners give, roughly.
    if mpp / usual < _A_TENTH_OR_LESS or _TENFOLD[0] < mpp / usual < _TENFOLD[1]:
        raise _no_pixel_size(
            f"The file states {mpp:g} µm per pixel, but its {objective:g}x objective gives about "
            f"{usual:.2g}, so one of the two is wrong."
        )
    if not 2 / 3 < mpp / usual < 3 / 2:
        return mpp, f"file, at odds with its {objective:g}x objective"
    return mpp, "file"


def tile_side(mpp: MicronsPerPixel, tiles: Tiles) -> Level0Pixels:
    """Return the side of a tile on level 0: a whole number of pixels on every level fit to use."""
    scale = tiles.mpp[0] / mpp
    nearest: int = 2 ** max(round(math.log2(scale)), 0)
    # Resampling by a percent or two would only blur, and by an amount that tells scanners apart.
    if abs(nearest / scale - 1) <= tiles.tolerance + 1e-9:
        return Level0Pixels(tiles.size * nearest)
    if scale * _ENLARGED_AT_MOST < 1 - 1e-9:
        raise SlideProblem(
            "too_coarse",
            f"The slide has {mpp:.4g} µm per pixel, too coarse for tiles at {tiles.mpp[0]:g}: a "
            f"scan is enlarged by {_ENLARGED_AT_MOST - 1:.0%} at most. Use a finer scan, or train "
            "with a higher tiles.mpp or tiles.tolerance.",
        )
    step: int = 2 ** max(math.floor(math.log2(scale)), 0)
    return Level0Pixels(round(tiles.size * scale / step) * step)


def _plausible(mpp: float) -> bool:
    return _PLAUSIBLE_MPP[0] <= mpp <= _PLAUSIBLE_MPP[1]


def _no_pixel_size(cause: str) -> SlideProblem:
    return SlideProblem("no_pixel_size", f"{cause} {_HOW_TO_STATE}")
