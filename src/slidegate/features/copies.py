"""Finds slides that are copies of others, though saved again or compressed anew.

Such a copy has another checksum, and compression shifts all of its features. But the way in which
its tiles differ from each other stays, and no two different slides share that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidegate.features.bags import StoredBag

Singles = NDArray[np.float32]

_MOST_FEATURES = 512
_TILES_IN_A_MEAN, _TILES_COMPARED = 2048, 32
_NEIGHBOURS = 5
# A bag that is this much nearer than the other neighbours holds the same numbers, but for rounding.
_ROUNDING = 0.05
_FEWEST_TILES, _FEWEST_FEATURES = 3, 16
# A copy's tiles correlate this well with the original's, and leave this share of the mismatch that
# the other neighbours leave. `python -m benchmarks.copies` measures the room on both sides.
LEAST_CORRELATION, MOST_MISMATCH = 0.65, 0.4


@dataclass(frozen=True)
class Likeness:
    """How much a slide is like the known slide that resembles it most."""

    original: str
    correlation: float
    """The median over its tiles, each with its best match. Each slide's mean is taken off first."""
    mismatch: float
    """One minus that, as a share of what the next most similar slides leave."""

    @property
    def is_copy(self) -> bool:
        return self.correlation >= LEAST_CORRELATION and self.mismatch <= MOST_MISMATCH


class KnownSlides:
    """Bags of one feature set, among which the originals of other bags are sought."""

    def __init__(self, bags: Mapping[str, StoredBag]) -> None:
        self._bags, self._names = bags, list(bags)
        samples = (_features(bag.arrays(), _TILES_IN_A_MEAN) for bag in bags.values())
        means, variances = np.array([(s.mean(0), s.var(0)) for s in samples]).swapaxes(0, 1)
        spread = np.sqrt(means.var(axis=0) + variances.mean(axis=0))
        self._scale = 1 / spread.clip(min=max(0.05 * spread.mean(), 1e-6))
        self._means = (means * self._scale).astype(np.float64)
        self._squares = np.square(self._means).sum(axis=1)

    def likeness(self, bag: StoredBag, but_for: Sequence[int] = ()) -> Likeness:
        """Compare a bag with the known ones whose mean features lie nearest.

        `but_for` has the places, among the known bags, of those to pass over.
        """
        arrays = bag.arrays()
        mean = _features(arrays, _TILES_IN_A_MEAN).mean(axis=0) * self._scale
        remoteness = self._squares - self._means @ (2 * mean)
        remoteness[list(but_for)] = np.inf
        count = min(_NEIGHBOURS, len(remoteness) - len(but_for))
        nearest = np.argpartition(remoteness, range(count))[:count]
        names = [self._names[n] for n in nearest]
        distances = np.linalg.norm(self._means[nearest] - mean, axis=1)
        rounding = _ROUNDING if len(mean) >= _FEWEST_FEATURES else 1e-6
        if distances[0] < rounding * distances[-1]:
            return Likeness(names[0], 1.0, 0.0)
        if len(bag) < _FEWEST_TILES or len(mean) < _FEWEST_FEATURES or len(names) < 2:
            return Likeness(names[0], 0.0, 1.0)

        others = [self._bags[name].arrays() for name in names]
        chosen = [_rows_to_compare(arrays, other) for other in others]
        tiles = self._directions(arrays)[np.concatenate(chosen)]
        best = np.array([(tiles @ self._directions(other).T).max(axis=1) for other in others])
        found = []
        for n, part in enumerate(np.split(best, np.cumsum(list(map(len, chosen)))[:-1], axis=1)):
            medians = np.median(part, axis=1)
            usual = max(1 - np.median(np.delete(medians, n)), 1e-6)
            found.append(Likeness(names[n], float(medians[n]), float((1 - medians[n]) / usual)))
        return min(found, key=lambda likeness: likeness.mismatch)

    def _directions(self, arrays: Mapping[str, NDArray[Any]]) -> Singles:
        """Unit vectors from the slide's mean to each of its tiles."""
        tiles = _features(arrays)
        tiles = (tiles - tiles.mean(axis=0)) * self._scale
        directions: Singles = tiles / np.linalg.norm(tiles, axis=1, keepdims=True).clip(min=1e-6)
        return directions


def _features(arrays: Mapping[str, NDArray[Any]], most_tiles: int | None = None) -> Singles:
    features = arrays["features"]
    step = -(-len(features) // most_tiles) if most_tiles else 1
    return features[::step, :_MOST_FEATURES].astype(np.float32)


def _rows_to_compare(
    ours: Mapping[str, NDArray[Any]], theirs: Mapping[str, NDArray[Any]]
) -> NDArray[np.intp]:
    """Prefer places that both bags hold, since a bag may be only a sample of its slide's tiles."""
    rows = np.arange(len(ours["features"]))
    if "coords" in ours and "coords" in theirs:
        places = (arrays["coords"] @ np.array([1, 1j]) for arrays in (ours, theirs))
        if len(shared := np.flatnonzero(np.isin(*places))) >= _TILES_COMPARED // 2:
            rows = shared
    return rows[:: -(-len(rows) // _TILES_COMPARED)]
