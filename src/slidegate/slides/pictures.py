"""Pictures for checking masks and tiles by eye."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from slidegate.slides.grid import TilePlan
from slidegate.slides.pyramid import area_average
from slidegate.slides.tissue import resize_mask

_QC_SIDE = 1024
_CELL, _CAPTION, _GAP = 240, 30, 8
_TISSUE, _SPOILED, _TILE, _FAILED = (0, 170, 0), (255, 200, 0), (0, 60, 255), (200, 30, 30)


def qc_picture(plan: TilePlan) -> Image.Image:
    """The slide with its tissue (green), ink, blur and black (yellow), and chosen tiles (blue)."""
    overview = plan.overview
    zoom = min(_QC_SIDE / max(overview.pixels.shape[:2]), 4)
    height, width = (max(round(length * zoom), 1) for length in overview.pixels.shape[:2])
    pixels = area_average(overview.pixels, width, height).copy()
    spoiled, tissue = (resize_mask(m, width, height) for m in (plan.mask.spoiled, plan.mask.tissue))
    rows, columns = np.ogrid[:height, :width]
    pixels[spoiled & ((rows + columns) % 6 < 2)] = _SPOILED
    outlines, _ = cv2.findContours(tissue.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(pixels, outlines, -1, _TISSUE)
    picture = Image.fromarray(pixels)
    draw = ImageDraw.Draw(picture, "RGBA")
    corners = plan.coords - overview.area[:2]
    boxes = np.hstack([corners, corners + plan.tile_size_level0]) * zoom / overview.downsample
    for box in boxes.tolist():
        draw.rectangle(box, outline=(*_TILE, 130))
    return picture


def contact_sheet(items: Sequence[tuple[str, Path | None]]) -> Image.Image:
    """Lay out captioned QC pictures. A slide that has none is crossed out in red."""
    columns = max(math.ceil(math.sqrt(len(items))), 1)
    rows = max(math.ceil(len(items) / columns), 1)
    width, height = _CELL + _GAP, _CELL + _CAPTION + _GAP
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), "white")
    for number, (caption, path) in enumerate(items):
        row, column = divmod(number, columns)
        sheet.paste(_cell(caption, path), (_GAP + column * width, _GAP + row * height))
    return sheet


def _cell(caption: str, path: Path | None) -> Image.Image:
    cell = Image.new("RGB", (_CELL, _CELL + _CAPTION), "white")
    draw = ImageDraw.Draw(cell)
    if path is None:
        draw.rectangle((0, 0, _CELL - 1, _CELL - 1), outline=_FAILED)
        draw.line((0, 0, _CELL, _CELL), _FAILED)
        draw.line((0, _CELL, _CELL, 0), _FAILED)
    else:
        with Image.open(path) as picture:
            cell.paste(ImageOps.pad(picture.convert("RGB"), (_CELL, _CELL), color="whitesmoke"))
    lines = _wrapped(caption)
    font = ImageFont.load_default(11)
    draw.multiline_text((0, _CELL + 2), lines, "black" if path else _FAILED, font, spacing=2)
    return cell


def _wrapped(caption: str, width: int = 34) -> str:
    """Fit two lines. The middle goes first: the start names the slide, the end its status."""
    text = " ".join(caption.split())
    if len(text) > 2 * width:
        text = f"{text[: width + 5]}...{text[8 - width :]}"
    return f"{text[:width]}\n{text[width:]}"
