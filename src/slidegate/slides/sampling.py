"""An even, repeatable choice among the cells of a grid."""

import numpy as np

from slidegate.slides.units import Integers


def spread_evenly(cells: Integers, weights: Integers, limit: int) -> Integers:
    """Choose rows of `cells` (n, 2), in ascending order, whose weights add up to at most `limit`.

    Cells are taken at equal steps along a Hilbert curve, which keeps neighbours together, so
    every patch of tissue gets its share. Equal steps along rows would give stripes.
    At least one cell is chosen, even if it alone is over the limit.
    """
    if weights.sum() <= limit:
        return np.arange(len(cells))
    curve = np.argsort(_hilbert_position(cells))

    def take(count: int) -> Integers:
        return curve[(2 * np.arange(count) + 1) * len(curve) // (2 * count)]

    fits, too_many = 1, len(cells)
    while too_many - fits > 1:
        count = (fits + too_many) // 2
        fits, too_many = (count, too_many) if weights[take(count)].sum() <= limit else (fits, count)
    return np.sort(take(fits))


def _hilbert_position(cells: Integers) -> Integers:
    x, y = (cells - cells.min(axis=0)).T
    position = np.zeros(len(cells), np.int64)
    for bit in reversed(range(int(max(x.max(), y.max())).bit_length())):
        right, low = (x >> bit) & 1, (y >> bit) & 1
        position = 4 * position + ((3 * right) ^ low)
        mirror = -(right & (1 - low))  # All ones where the quadrant is mirrored.
        x, y = np.where(low, x, y ^ mirror), np.where(low, y, x ^ mirror)
    return position
