"""Where on the slide a bag's tiles lie."""

import numpy as np

from slidegate.features.embedding import Embedded
from slidegate.features.imports import Imported
from slidegate.slides.units import Integers, Level0Pixels

Places = tuple[Integers, Level0Pixels]
"""Each tile's top left corner (N, 2), and the side of a tile."""


def embedded_places(embedded: Embedded, magnification: str) -> Places:
    """Return where the tiles lie that a model reads at this magnification."""
    plan, arrays = embedded.plan, embedded.arrays
    assert plan is not None
    if magnification == "low" and "context_coords" in arrays:
        side = Level0Pixels(plan.tile_size_level0 * plan.tiles.context_ratio)
        return arrays["context_coords"], side
    return arrays["coords"], plan.tile_size_level0


def imported_places(imported: Imported, mpp: float | None) -> Places | None:
    """Return where imported tiles lie, or None if that cannot be had in level-0 pixels."""
    scale = {"level-0 pixels": 1, "micrometres": mpp}.get(imported.coords_unit)
    if not scale or "coords" not in imported.arrays:
        return None
    exact = imported.arrays["coords"] / scale
    # CLAM's files do not state the side of a tile, so it is the usual step to a neighbour.
    steps = np.concatenate([_steps(exact), _steps(exact[:, ::-1])])
    if not len(steps) or not np.isfinite(exact).all():
        return None
    sides, counts = np.unique(steps, return_counts=True)
    return exact.round().astype(np.int64), Level0Pixels(int(sides[counts.argmax()]))


def _steps(coords: np.ndarray) -> np.ndarray:
    """Return the distance from each tile to the next in its row."""
    across, down = np.diff(coords[np.lexsort(coords.T)], axis=0).round().T
    return np.asarray(across[(down == 0) & (across > 0)])
