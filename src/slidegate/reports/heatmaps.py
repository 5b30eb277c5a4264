"""Draws tile maps over a picture of the slide."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from slidegate.slides.maps import SlideMaps, TileMap
from slidegate.slides.overview import Overview
from slidegate.slides.units import Box, Rgb

TOP_TILES = 9
# Orange and blue stay apart for colour-blind readers.
AGAINST, NEUTRAL, FOR = (20, 90, 200), (245, 245, 245), (230, 70, 0)
_SIDE = 1100
_OPACITY = 0.7
_UNSATURATED_SHARE = 0.75
_MARGIN = 16
_BAR_MICRONS = (10, 50, 100, 500, 1000, 5000)


@dataclass(frozen=True)
class Canvas:
    """A small picture of a slide, on which maps are drawn."""

    picture: Image.Image
    area: Box
    """What it shows, in level-0 pixels."""

    @classmethod
    def of(cls, overview: Overview) -> Self:
        picture = Image.fromarray(overview.pixels).resize(_size(overview.area), reducing_gap=2)
        return cls(picture, overview.area)

    @classmethod
    def blank(cls, slide: SlideMaps) -> Self:
        """Return a grey canvas, for imported features, which come without the slide's pixels."""
        corner = slide.coords.min(axis=0)
        area = Box(*corner.tolist(), *(slide.coords.max(axis=0) + slide.side - corner).tolist())
        return cls(Image.new("RGB", _size(area), "gainsboro"), area)

    def boxes(self, slide: SlideMaps) -> list[list[int]]:
        """Each tile's left, top, right and bottom pixel."""
        zoom, corners = np.divide(self.picture.size, self.area[2:]), slide.coords - self.area[:2]
        first, beyond = np.rint(corners * zoom), np.rint((corners + slide.side) * zoom)
        boxes: list[list[int]] = np.hstack([first, (beyond - 1).clip(first)]).astype(int).tolist()
        return boxes

    def with_scale_bar(self, mpp: float) -> Image.Image:
        microns = self.area.width * mpp / self.picture.width
        fitting = (n for n in _BAR_MICRONS if n <= microns * self.picture.width / 4)
        length = max(fitting, default=_BAR_MICRONS[0])
        picture = self.picture.copy()
        draw, y = ImageDraw.Draw(picture), picture.height - _MARGIN
        draw.line([_MARGIN, y, _MARGIN + length / microns, y], "black", 5)
        _write(draw, (_MARGIN, y - 4), f"{length / 1000:g} mm")
        return picture


def heatmap(canvas: Canvas, slide: SlideMaps, tile_map: TileMap) -> Image.Image:
    """Draw the map, with its top tiles numbered. The slide is grey, or eosin would look hot."""
    picture = canvas.picture.convert("L").point(lambda grey: 100 + grey * 155 // 255).convert("RGB")
    draw, boxes = ImageDraw.Draw(picture, "RGBA"), canvas.boxes(slide)
    for box, level in zip(boxes, _levels(tile_map).tolist(), strict=True):
        draw.rectangle(box, (*(FOR if level > 0 else AGAINST), round(255 * _OPACITY * abs(level))))
    top = [boxes[row] for row in tile_map.top(TOP_TILES)]
    for box in top:
        draw.rectangle([box[0] - 2, box[1] - 2, box[2] + 2, box[3] + 2], outline="black", width=2)
    for rank, (left, upper, right, _) in enumerate(top, start=1):
        inside = right - left > 2 * _MARGIN or upper < 2 * _MARGIN
        _write(draw, (left + 3, upper + 26) if inside else (left, upper - 2), str(rank))
    return picture


def colours_of(tile_map: TileMap) -> Rgb:
    """Return the colour (N, 3) of each tile in the map."""
    levels, stops = _levels(tile_map), np.transpose([AGAINST, NEUTRAL, FOR])
    return np.stack([np.interp(levels, [-1, 0, 1], channel) for channel in stops], axis=1).astype(
        np.uint8
    )


def _levels(tile_map: TileMap) -> NDArray[np.float32]:
    """Scale to [-1, 1]. The tiles at full colour hold a quarter of the total.

    A fixed share of the tiles would not do: beside a small lesion, it would light up noise.
    """
    sizes = np.sort(np.abs(tile_map.values))
    sums = sizes.cumsum(dtype=np.float64)
    full = sizes[np.searchsorted(sums, _UNSATURATED_SHARE * sums[-1])]
    return np.asarray((tile_map.values / (full or 1)).clip(-1, 1))


def _size(area: Box) -> tuple[int, int]:
    zoom = _SIDE / max(area.width, area.height)
    return max(round(area.width * zoom), 1), max(round(area.height * zoom), 1)


def _write(draw: ImageDraw.ImageDraw, bottom_left: tuple[int, int], text: str) -> None:
    font = ImageFont.load_default(22)
    draw.text(bottom_left, text, "black", font, "ld", stroke_width=2, stroke_fill="white")
