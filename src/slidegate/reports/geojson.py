"""A slide's maps as GeoJSON for QuPath."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from slidegate.reports.heatmaps import TOP_TILES, colours_of
from slidegate.runtime.files import atomic
from slidegate.slides.maps import SlideMaps


def write_geojson(path: Path, slide: SlideMaps, origin: tuple[int, int]) -> None:
    """Write the maps. `origin` is the corner of the scanned area, to which QuPath crops a slide."""
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[\n')
        for number, feature in enumerate(_features(slide, origin)):
            file.write(",\n" * (number > 0) + json.dumps(feature, separators=(",", ":")))
        file.write("\n]}\n")


def _features(slide: SlideMaps, origin: tuple[int, int]) -> Iterator[dict[str, Any]]:
    corners, side = (slide.coords - origin).tolist(), int(slide.side)

    def square(row: int, **properties: object) -> dict[str, Any]:
        x, y = corners[row]
        ring = [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]
        geometry = {"type": "Polygon", "coordinates": [ring]}
        return {"type": "Feature", "geometry": geometry, "properties": properties}

    # QuPath handles millions of tiles but few annotations, so all maps share one set of tiles.
    for row, colour in enumerate(colours_of(slide.maps[0]).tolist()):
        measurements = {
            tile_map.label: float(f"{tile_map.values[row]:.4g}") for tile_map in slide.maps
        }
        yield square(row, objectType="tile", color=colour, measurements=measurements)
    for tile_map in slide.maps:
        for rank, row in enumerate(tile_map.top(TOP_TILES), start=1):
            yield square(
                row, objectType="annotation", name=f"{tile_map.label} {rank}", isLocked=True
            )
