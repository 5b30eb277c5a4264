"""Writes a slide's page and GeoJSON. It runs in the model's process, where the tiles are."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from slidegate.features.store import OK
from slidegate.inference.card import Card
from slidegate.predicting.results_folder import ResultsFolder
from slidegate.reports.geojson import write_geojson
from slidegate.reports.heatmaps import TOP_TILES, Canvas, heatmap
from slidegate.reports.slide_pages import Heading, Panel, diagnosis_first, slide_page
from slidegate.runtime.files import write_text
from slidegate.slides.losses import large_loss
from slidegate.slides.maps import SlideMaps
from slidegate.slides.opening import Slide, open_slide
from slidegate.slides.regions import region_reader
from slidegate.slides.tissue_map import tissue_map
from slidegate.slides.units import TilePixels

if TYPE_CHECKING:
    from slidegate.features.embedding import Embedded
    from slidegate.inference.predictor import Examined

_SHOWN_TILE = 256


@dataclass(frozen=True)
class SlideReport:
    out: ResultsFolder
    heading: Heading
    card: Card
    path: Path
    mpp: float | None

    def __call__(self, examined: "Examined") -> None:
        embedded, tissue = examined.embedded, self._tissue_map(examined.embedded)
        # A refused slide gets a page too: its picture shows whether to believe the reason.
        doubtful = examined.row["status"] != OK or large_loss(examined.row)
        mask = embedded.qc_picture() if embedded and doubtful else None
        if examined.row["status"] != OK and mask is None:
            return
        facts, overview, panels = {"File": self.path.name}, None, []
        if examined.maps:
            maps = self._ordered(examined.maps)
            facts["Tiles"] = (
                f"{len(maps.coords):,} in the maps, {examined.bag_tiles:,} behind the prediction"
            )
            canvas, origin, tiles = Canvas.blank(maps), (0, 0), {}
            if embedded and embedded.plan:
                canvas = Canvas.of(embedded.plan.overview)
                with open_slide(self.path, self.mpp) as slide:
                    origin, tiles = slide.pyramid.bounds[:2], _top_tiles(slide, maps)
                overview = canvas.with_scale_bar(slide.mpp)
                facts["Damaged tiles"] = f"{embedded.attributes['damaged_tiles']:,}"
                facts["Side of a tile"] = f"{maps.side * slide.mpp:.0f} µm"
                facts["Pixel size"] = f"{slide.mpp:.4g} µm ({slide.mpp_source})"
            for tile_map in maps.maps:
                top = [tiles[row] for row in tile_map.top(TOP_TILES)] if tiles else []
                panels.append(Panel(tile_map, heatmap(canvas, maps, tile_map), top))
            write_geojson(self.out.geojson(self.heading.slide_id), maps, origin)
        elif embedded is None:
            facts["Maps"] = "None. They need a grid of coordinates and, for micrometres, --mpp."
        page = slide_page(
            self.heading,
            self.card.decider,
            examined.row,
            facts=facts,
            overview=overview,
            mask=mask,
            tissue=tissue,
            panels=panels,
        )
        write_text(self.out.page(self.heading.slide_id), page)

    def _tissue_map(self, embedded: "Embedded | None") -> Image.Image | None:
        tissue = self.card.extraction.tissue if self.card.extraction else None
        if not (tissue and embedded and embedded.plan and "tissue_classes" in embedded.arrays):
            return None
        found = embedded.arrays["tissue_coords"], embedded.arrays["tissue_classes"]
        return tissue_map(embedded.plan, *found, tissue.classifier.classes, tissue.tumour)

    def _ordered(self, slide: SlideMaps) -> SlideMaps:
        ranks = {task: rank for rank, task in enumerate(diagnosis_first(self.card.decider))}
        return replace(slide, maps=sorted(slide.maps, key=lambda m: ranks.get(m.name, len(ranks))))


def _top_tiles(slide: Slide, maps: SlideMaps) -> dict[int, Image.Image]:
    """By row, in the slide's own colours."""
    rows = np.unique(np.concatenate([tile_map.top(TOP_TILES) for tile_map in maps.maps]))
    size = TilePixels(min(maps.side, _SHOWN_TILE))
    read = region_reader(slide.pyramid, maps.coords[rows], maps.side, size)
    return {
        row: Image.new("RGB", (size, size)) if pixels is None else Image.fromarray(pixels)
        for row, pixels in zip(rows.tolist(), map(read, range(len(rows))), strict=True)
    }
