"""From a slide's outlines to the area within which its tiles are taken."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from slidegate.runtime.files import code_version, key_of
from slidegate.slides.problems import SlideProblem
from slidegate.slides.units import Integers, Mask
from slidegate.study.cohort import RegionChoice

if TYPE_CHECKING:
    from slidegate.slides.outline_files import Outline

_LEAST_ON_THE_SLIDE = 0.5
_OR_WHOLE = "To use all its tissue, set `regions.missing: all_tissue` or, to predict, --all-tissue."


@dataclass(frozen=True)
class OutlineFile:
    """A slide's file of outlines, and which of them count."""

    path: Path | None
    """None for a slide that needs one, and has none."""
    choice: RegionChoice
    checksum: str = ""

    @property
    def drawing(self) -> str:
        """Changes with the file, and with what is taken of it."""
        return key_of(self.checksum, self.choice.model_dump(exclude={"missing"}))

    @property
    def key(self) -> str:
        code = code_version("slides/outline_files.py", "slides/outline_choice.py")
        return key_of(self.drawing, code)

    def area(self, x: int, y: int, width: int, height: int) -> Any:
        """Return the area in level-0 pixels, given the part of the image that was scanned."""
        import shapely  # It is slow to import, and most studies have no outlines.
        from shapely.affinity import translate

        from slidegate.slides.outline_files import GEOJSON_SUFFIXES, read_outlines

        if self.path is None:
            raise SlideProblem("no_outline", f"The slide has no file of outlines. {_OR_WHOLE}")
        outlines, choice = read_outlines(self.path), self.choice
        usual = "scanned_area" if self.path.suffix.lower() in GEOJSON_SUFFIXES else "image"
        shift = (x, y) if (choice.origin or usual) == "scanned_area" else (0, 0)
        scanned = shapely.box(x, y, x + width, y + height)

        def joined(chosen: Iterable["Outline"]) -> Any:
            return translate(shapely.union_all([outline.area for outline in chosen]), *shift)

        drawn = joined(outlines)
        if (drawn & scanned).area < _LEAST_ON_THE_SLIDE * drawn.area:
            raise SlideProblem(
                "bad_outline",
                f"The outlines in {self.path.name} lie mostly off the slide. They may be another "
                "slide's, or count from another corner: see `regions.origin`.",
            )
        kept = joined(o for o in outlines if is_among(o, choice.keep)) if choice.keep else drawn
        if choice.drop and not choice.keep:
            kept = scanned
        if kept.is_empty:
            wanted = f" of the class {' or '.join(choice.keep)}" * bool(choice.keep)
            raise SlideProblem("no_outline", f"{self.path.name} has no outline{wanted}.")
        return kept - joined(o for o in outlines if is_among(o, choice.drop))


def is_among(outline: "Outline", classes: Iterable[str]) -> bool:
    return not {name.casefold() for name in classes}.isdisjoint(map(str.casefold, outline.classes))


def mostly_inside(area: Any, corners: Integers, side: int) -> Mask:
    """Return which tiles, given by their top left corners, have over half their area inside."""
    import shapely

    tiles = shapely.box(*corners.T, *(corners + side).T)
    shapely.prepare(area)
    inside: Mask = shapely.covers(area, tiles)
    edge = np.flatnonzero(shapely.intersects(area, tiles) & ~inside)
    # Clipping to a rectangle is far quicker than a general intersection with a long outline.
    clipped = [shapely.clip_by_rect(area, *tile.bounds).area for tile in tiles[edge]]
    inside[edge] = np.array(clipped) > side**2 / 2
    return inside


def rings_of(area: Any) -> list[Any]:
    """Return the lines around the area and its holes, each as (points, 2)."""
    import shapely

    return [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(area))]
