"""Picks a bag's tiles from all that were embedded, and lays them out as a bag file's arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidegate.slides.grid import TilePlan
from slidegate.slides.sampling import spread_evenly
from slidegate.slides.units import Integers


def within_limit(plan: TilePlan, tiles: Integers, limit: int | None) -> Integers:
    """Choose among these rows of a plan as `plan_tiles` does among all tissue."""
    if limit is None or len(tiles) <= limit:
        return tiles
    corners = plan.coords if plan.context_coords is None else plan.context_coords
    group_of = tiles if plan.context_index is None else plan.context_index[tiles]
    groups, sizes = np.unique(group_of, return_counts=True)
    cells = corners[groups] // (plan.tile_size_level0 * plan.tiles.context_ratio)
    return tiles[np.isin(group_of, groups[spread_evenly(cells, sizes, limit)])][:limit]


def bag_arrays(
    plan: TilePlan, tiles: Integers, rows: Integers, features: NDArray[np.float16]
) -> dict[str, NDArray[Any]]:
    """Return the arrays of a bag file for these tiles.

    `features` (views, R, D) belong to `rows`, among which are `tiles` and their contexts.
    """
    arrays: dict[str, NDArray[Any]] = {"coords": plan.coords[tiles]}
    parts = {"features": features[:, np.isin(rows, tiles)]}
    if plan.context_index is not None and plan.context_coords is not None:
        contexts, arrays["context_index"] = np.unique(
            plan.context_index[tiles], return_inverse=True
        )
        arrays["context_coords"] = plan.context_coords[contexts]
        parts["context_features"] = features[:, np.isin(rows, ~contexts)]
    for name, views in parts.items():
        arrays[name] = views[0]
        if len(views) > 1:
            arrays[f"{name}_views"] = views[1:]
    return arrays
