"""Reads the feature files of CLAM, TRIDENT, STAMP, slide2vec and the M3C2 authors' code as bags."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidegate.errors import InputError
from slidegate.features.feature_files import UNITS, FeatureFile, open_features
from slidegate.features.presets import SLIDE_ENCODERS, usual_name
from slidegate.slides.problems import SlideProblem
from slidegate.slides.sampling import spread_evenly
from slidegate.slides.units import Integers
from slidegate.study.base import Section

IMPORT_VERSION = 2
"""Part of an imported bag's key. Raise it when a change alters which bag a file gives."""

_MICRONS_AT_1X = 10.0


class Provenance(Section):
    """What must be the same for features to be comparable."""

    encoder: str | None = None
    tile_um: float | None = None
    width: int | None = None
    context: bool = False
    per_slide: bool | None = None
    """Whether a file holds one vector for its whole slide."""

    @property
    def is_of_slides(self) -> bool:
        """A single row can also be a bag of one tile. Then the encoder's name decides."""
        return self.per_slide or (
            self.per_slide is None and usual_name(self.encoder or "") in SLIDE_ENCODERS
        )

    @property
    def is_complete(self) -> bool:
        """Whether it says enough to notice features that were made in another way."""
        return bool(self.encoder and (self.tile_um or self.is_of_slides))

    def agrees_with(self, other: "Provenance") -> bool:
        """Return whether all that both state is the same. Tile sizes may differ as scanners do."""
        names = [usual_name(name) for name in (self.encoder, other.encoder) if name]
        sizes = [size for size in (self.tile_um, other.tile_um) if size]
        widths = {width for width in (self.width, other.width) if width}
        same_scale = not sizes or max(sizes) <= 1.05 * min(sizes)
        same_kind = self.context == other.context and {self.per_slide, other.per_slide} != {
            True,
            False,
        }
        return len(set(names)) < 2 and same_scale and len(widths) < 2 and same_kind

    def filled_from(self, other: "Provenance") -> "Provenance":
        """Return a copy that takes from `other` whatever this one does not state."""
        return other.model_copy(update=self.model_dump(exclude_none=True))

    def __str__(self) -> str:
        size = f" on {self.tile_um:g} µm tiles" if self.tile_um else ""
        width = f", {self.width} values" if self.width else ""
        width += " for each slide" * bool(self.per_slide)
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
    from_authors = unit == UNITS["Res_feature"]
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


def provenance_of(path: Path) -> Provenance:
    """Return how a file was made, or raise its `SlideProblem`. Of HDF5, only the header is read."""
    with open_features(path) as file:
        return _provenance(file, path)


def _read(path: Path) -> tuple[NDArray[np.float16], NDArray[Any] | None, Provenance, str]:
    with open_features(path) as file:
        provenance = _provenance(file, path)
        with np.errstate(over="ignore"):
            features = np.asarray(file.values).astype(np.float16).reshape(-1, file.values.shape[-1])
        coords = np.asarray(file.coords).reshape(-1, 2) if _has_places(file) else None
    if not np.isfinite(features).all():
        problem = f"{path.name} holds values that are not finite, or too large for float16."
        raise SlideProblem("unreadable", problem)
    return features, coords, provenance, file.unit


def _provenance(file: FeatureFile, path: Path) -> Provenance:
    if not file.values.size:
        raise SlideProblem("no_tissue", f"{path.name} holds no tiles.")
    shape = _shape(file.values)
    if len(shape) not in (1, 2) or file.values.dtype.kind not in "fiu":
        problem = (
            f"{path.name} holds {shape} {file.values.dtype}, not a row of numbers for each tile."
        )
        raise SlideProblem("unreadable", problem)
    if _has_places(file) and (places := _shape(file.coords)[0]) != shape[0]:
        raise SlideProblem(
            "unreadable",
            f"{path.name} holds features for {shape[0]:,} tiles and coordinates for {places:,}, "
            "so it was written in part or mixed up. Extract its features again.",
        )
    stated = file.stated
    return Provenance(
        encoder=stated.get("encoder", stated.get("extractor")),
        tile_um=_tile_um(stated),
        width=shape[-1],
        per_slide=_is_one_vector(file) or (None if shape[0] == 1 else False),
    )


def _shape(array: Any) -> tuple[int, ...]:
    """Some tools keep a batch of one around their tiles."""
    return tuple(array.shape[1:] if len(array.shape) == 3 and array.shape[0] == 1 else array.shape)


def _is_one_vector(file: FeatureFile) -> bool:
    shape, encoder = _shape(file.values), usual_name(str(file.stated.get("encoder", "")))
    is_of_slide = file.stated.get("feat_type") == "slide" or encoder in SLIDE_ENCODERS
    return len(shape) == 1 or (shape[0] == 1 and is_of_slide)


def _has_places(file: FeatureFile) -> bool:
    """Whether it has an x and y for each tile. A slide's one vector keeps those of its tiles."""
    are_numbers = file.coords is not None and file.coords.dtype.kind in "fiu"
    return not _is_one_vector(file) and are_numbers and _shape(file.coords)[1:] == (2,)


def _tile_um(stated: dict[str, Any]) -> float | None:
    if "tile_size_um" in stated:
        return float(stated["tile_size_um"])
    if "patch_size" in stated and "target_magnification" in stated:
        return float(stated["patch_size"] * _MICRONS_AT_1X / stated["target_magnification"])
    return None
