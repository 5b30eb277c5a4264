"""Bag files: the features of one slide's tiles, in HDF5."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import NDArray

from slidegate.runtime.files import atomic
from slidegate.slides.units import Integers

FORMAT_VERSION = 1

Features = NDArray[np.float16]


@dataclass(frozen=True)
class Bag:
    """The features of one slide's N tiles and, with two magnifications, of their M contexts."""

    features: Features
    """(N, D)"""
    context_features: Features | None = None
    """(M, D), at the lower magnification."""
    context_index: NDArray[np.int64] | None = None
    """(N,) each tile's row in `context_features`."""

    @classmethod
    def of(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(arrays["features"], arrays.get("context_features"), arrays.get("context_index"))


def tile_rows(arrays: Mapping[str, NDArray[Any]], rows: Integers) -> dict[str, NDArray[Any]]:
    """The features and coordinates of these tiles, with just the contexts that they need."""
    chosen = {name: arrays[name][rows] for name in ("features", "coords") if name in arrays}
    if arrays.get("context_index") is not None:
        contexts, index = np.unique(arrays["context_index"][rows], return_inverse=True)
        chosen |= {"context_features": arrays["context_features"][contexts], "context_index": index}
    return chosen


def write_bag(
    path: Path, arrays: Mapping[str, NDArray[Any]], attributes: Mapping[str, Any]
) -> None:
    """Write a bag file, contiguous so that it can be mapped, and undated so that copies match."""
    with atomic(path) as temporary, h5py.File(temporary, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, track_times=False)
        file.attrs.update({"format_version": FORMAT_VERSION, **attributes})


def read_attributes(path: Path) -> dict[str, Any]:
    """Return a bag's attributes; none if the file is absent or damaged."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            return dict(file.attrs)
    except OSError:
        return {}


@lru_cache(maxsize=200_000)
def _layout_of(path: Path, _modified: int) -> dict[str, tuple[int, Any, tuple[int, ...]]]:
    """Return each array's offset, type and shape. Cached: every trial opens the same bags."""
    with h5py.File(path, "r", locking=False) as file:
        return {name: (d.id.get_offset(), d.dtype, d.shape) for name, d in file.items()}


class StoredBag:
    """A bag file that is mapped into memory on each use, so that a cohort takes up none."""

    def __init__(self, path: Path) -> None:
        self._path, self._layout = path, _layout_of(path, path.stat().st_mtime_ns)

    def __len__(self) -> int:
        return int(self._layout["features"][2][0])

    def load(self, view: int = 0) -> Bag:
        """Map the bag. View 0 is the tiles as scanned; the others are flipped and rotated."""
        arrays = self.arrays()
        for name in ("features", "context_features"):
            if view and name in arrays:
                arrays[name] = arrays[f"{name}_views"][view - 1]
        return Bag.of(arrays)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Map all of the file's arrays, by name."""
        file = np.memmap(self._path, mode="r")
        return {
            name: np.ndarray(shape, dtype, file, offset)
            for name, (offset, dtype, shape) in self._layout.items()
        }


def at_magnification(bag: Bag, magnification: str) -> Bag:
    """Keep the part of a bag that a model reads."""
    if magnification == "both" or bag.context_features is None:
        return bag
    return Bag(bag.features if magnification == "high" else bag.context_features)
