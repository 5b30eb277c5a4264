"""A picture of the class that the tissue classifier gave each tile."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from slidegate.slides.grid import TilePlan
from slidegate.slides.pictures import draw_outline
from slidegate.slides.pyramid import area_average
from slidegate.slides.units import Integers

_SIDE, _LEGEND_WIDTH, _LINE = 1024, 230, 26
_TUMOUR = (220, 30, 30)
# No red or pink: those belong to tumour and to eosin.
_OTHERS = [
    *[(0, 114, 178), (0, 158, 115), (240, 228, 66), (86, 180, 233), (120, 120, 120)],
    *[(230, 159, 0), (51, 34, 136), (153, 153, 51), (0, 0, 0), (140, 90, 40)],
]


def tissue_map(
    plan: TilePlan, coords: Integers, classes: Integers, names: Sequence[str], tumour: Sequence[str]
) -> Image.Image:
    """The slide with each tile tinted by its class, tumour in red, beside a legend of shares."""
    overview = plan.overview
    zoom = _SIDE / max(overview.pixels.shape[:2])
    height, width = (max(round(length * zoom), 1) for length in overview.pixels.shape[:2])
    size = (width + _LEGEND_WIDTH, max(height, _LINE * (len(names) + 1)))
    picture = Image.new("RGB", size, "white")
    picture.paste(Image.fromarray(area_average(overview.pixels, width, height)))

    others = cycle(_OTHERS)
    colours = [_TUMOUR if name in tumour else next(others) for name in names]
    corners = coords - overview.area[:2]
    edges = np.hstack([corners, corners + plan.tile_size_level0]) * zoom / overview.downsample
    boxes = np.rint(edges).astype(int)
    boxes[:, 2:] = np.maximum(boxes[:, 2:] - 1, boxes[:, :2])
    draw = ImageDraw.Draw(picture, "RGBA")
    for box, number in zip(boxes.tolist(), classes.tolist(), strict=True):
        draw.rectangle(box, (*colours[number], 140))
    draw_outline(picture, plan.outline, overview, zoom)
    font, shares = ImageFont.load_default(16), np.bincount(classes, minlength=len(names))
    for number, name in enumerate(names):
        left, top = width + 12, 12 + number * _LINE
        draw.rectangle((left, top, left + 18, top + 18), colours[number])
        draw.text((left + 26, top), f"{name}  {shares[number] / len(classes):.0%}", "black", font)
    return picture
