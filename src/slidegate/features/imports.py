"""Reads the feature files of CLAM, TRIDENT, STAMP and the M3C2 authors' code as bags."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from slidegate.errors import InputError
from slidegate.slides.formats import check_supported
from slidegate.slides.problems import SlideProblem
from slidegate.slides.sampling import spread_evenly
from slidegate.slides.units import Integers
from slidegate.study.base import Section

IMPORT_VERSION = 2
"""Part of an imported bag's key. Raise it when a change alters which bag a file gives."""

# Each tool's name for its features, and the unit of its coordinates.
_UNITS = {"features": "level-0 pixels", "feats": "micrometres", "Res_feature": "unstated"}
_COORDS = ("coords", "patches_coor")
_MICRONS_AT_1X = 10.0


class Provenance(Section):
    """What must be the same for features to be comparable."""

    encoder: str | None = None
    tile_um: float | None = None
    width: int | None = None
    context: bool = False

    def agrees_with(self, other: "Provenance") -> bool:
        """Return whether all that both state is the same. Tile sizes may differ as scanners do."""
        names = [name.casefold() for name in (self.encoder, other.encoder) if name]
        sizes = [size for size in (self.tile_um, other.tile_um) if size]
        widths = {width for width in (self.width, other.width) if width}
        same_scale = not sizes or max(sizes) <= 1.05 * min(sizes)
        return (
            len(set(names)) < 2 and same_scale and len(widths) < 2 and self.context == other.context
        )

    def filled_from(self, other: "Provenance") -> "Provenance":
        """Return a copy that takes from `other` whatever this one does not state."""
        return other.model_copy(update=self.model_dump(exclude_none=True))

    def __str__(self) -> str:
        size = f" on {self.tile_um:g} µm tiles" if self.tile_um else ""
        width = f", {self.width} values" if self.width else ""
        context = ", with a second magnification" if self.context else ""
        return f"{self.encoder or 'an unnamed encoder'}{size}{width}{context}"


@dataclass(frozen=True)
class Imported:
    """The content of another tool's feature file, as the arrays of a bag."""

    arrays: dict[str, NDArray[Any]]
    provenance: Provenance
    coords_unit: str

    def rows_within(self, limit: int | None) -> Integers:
        """Choose at most `limit` tiles, spread evenly over the slide. Always the same ones."""
        count = len(self.arrays["features"])
        if limit is None or count <= limit:
            return np.arange(count)
        if (coords := self.arrays.get("coords")) is None:  # Equal steps would give stripes.
            return np.sort(np.random.default_rng(0).choice(count, limit, replace=False))
        # Ranks make a grid of them, whatever their unit.
        cells = np.column_stack([np.unique(axis, return_inverse=True)[1] for axis in coords.T])
        return spread_evenly(cells, np.ones(count, np.int64), limit)


def import_features(path: Path, context: Path | None = None) -> Imported:
    """Read a slide's file and, for the authors' layout, its file at the lower magnification."""
    features, coords, provenance, unit = _read(path)
    low = _read(context)[0] if context else None
    from_authors = unit == _UNITS["Res_feature"]
    if low is not None and not (from_authors and low.shape == features.shape):
        raise SlideProblem(
            "unreadable",
            f"{context} does not pair row by row with {path}, as the M3C2 authors' files do.",
        )
    # The authors fill short bags with repeats.
    rows = features if low is None else np.hstack([features, low])
    first = np.sort(np.unique(rows, axis=0, return_index=True)[1]) if from_authors else slice(None)
    arrays = {"features": features[first]} | ({} if coords is None else {"coords": coords[first]})
    if low is not None:
        unique, index = np.unique(low[first], axis=0, return_inverse=True)
        arrays |= {"context_features": unique, "context_index": index.astype(np.int64)}
    return Imported(arrays, provenance.model_copy(update={"context": low is not None}), unit)


def require_alike(stated: Provenance, found: Provenance, where: str, against: str) -> Provenance:
    """Refuse features that were made in different ways, and return all that is known of both."""
    if not stated.agrees_with(found):
        raise InputError(
            f"Features cannot be mixed: {where} holds {found}, but {against} {stated}. "
            "Embed all slides in the same way."
        )
    return stated.filled_from(found)


def _read(path: Path) -> tuple[NDArray[np.float16], NDArray[Any] | None, Provenance, str]:
    check_supported(path)
    try:
        with h5py.File(path, "r", locking=False) as file:
            name = next((name for name in _UNITS if name in file), None)
            if name is None:
                raise SlideProblem(
                    "unreadable",
                    f"{path.name} holds no features, only {', '.join(file)}. For CLAM, give the "
                    "folder h5_files, not patches.",
                )
            values = file[name][()]
            places = next((file[name] for name in _COORDS if name in file), None)
            coords = None if places is None else places[()]
            stated = {**file.attrs, **file[name].attrs, **({} if places is None else places.attrs)}
    except OSError as error:
        raise SlideProblem("unreadable", f"{path.name} is not a whole HDF5 file.") from error
    if not values.size:
        raise SlideProblem("no_tissue", f"{path.name} holds no tiles.")
    values = values[0] if values.ndim == 3 and len(values) == 1 else values
    with np.errstate(over="ignore"):
        features = values.astype(np.float16)
    if features.ndim != 2 or not np.isfinite(features).all():
        problem = f"{path.name} does not hold a row of finite float16 values for each tile."
        raise SlideProblem("unreadable", problem)
    if coords is not None:
        coords = _one_for_each_tile(coords, len(features), path)
    unit = _UNITS[name]
    encoder = stated.get("encoder", stated.get("extractor"))
    provenance = Provenance(encoder=encoder, tile_um=_tile_um(stated), width=features.shape[1])
    return features, coords, provenance, unit


def _one_for_each_tile(coords: NDArray[Any], tiles: int, path: Path) -> NDArray[Any] | None:
    """Return an x and y for each tile, or None if the file holds something else, such as names."""
    coords = coords[0] if coords.ndim == 3 and len(coords) == 1 else coords
    if coords.ndim != 2 or not np.issubdtype(coords.dtype, np.number):
        return None
    if len(coords) != tiles:
        raise SlideProblem(
            "unreadable",
            f"{path.name} holds features for {tiles:,} tiles and coordinates for {len(coords):,}, "
            "so it was written in part or mixed up. Extract its features again.",
        )
    return coords if coords.shape[1] == 2 else None


def _tile_um(stated: dict[str, Any]) -> float | None:
    if "tile_size_um" in stated:
        return float(stated["tile_size_um"])
    if "patch_size" in stated and "target_magnification" in stated:
        return float(stated["patch_size"] * _MICRONS_AT_1X / stated["target_magnification"])
    return None
