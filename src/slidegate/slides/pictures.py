"""Pictures for checking masks and tiles by eye."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from slidegate.slides.grid import Survey
from slidegate.slides.opening import open_slide
from slidegate.slides.outline_choice import rings_of
from slidegate.slides.overview import Overview, overview_at
from slidegate.slides.problems import SlideProblem
from slidegate.slides.pyramid import area_average
from slidegate.slides.tissue import resize_mask
from slidegate.slides.units import Integers, Rgb

_QC_SIDE = 1024
_OUTLINE = (255, 0, 255)
_ANY_MPP = 0.1
_CELL, _CAPTION, _GAP = 240, 30, 8
_TISSUE, _SPOILED, _TILE, _FAILED = (0, 170, 0), (255, 200, 0), (0, 60, 255), (200, 30, 30)


def qc_picture(survey: Survey, coords: Integers | None = None) -> Image.Image:
    """The slide with its tissue (green), ink, blur and black (yellow), and these tiles (blue)."""
    overview, mask = survey.overview, survey.mask
    pixels, zoom = _fitted(overview)
    height, width = pixels.shape[:2]
    spoiled, tissue = (resize_mask(part, width, height) for part in (mask.spoiled, mask.tissue))
    rows, columns = np.ogrid[:height, :width]
    pixels[spoiled & ((rows + columns) % 6 < 2)] = _SPOILED
    outlines, _ = cv2.findContours(tissue.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(pixels, outlines, -1, _TISSUE)
    picture = Image.fromarray(pixels)
    if coords is not None:
        draw, corners = ImageDraw.Draw(picture, "RGBA"), coords - overview.area[:2]
        boxes = np.hstack([corners, corners + survey.side]) * zoom / overview.downsample
        for box in boxes.tolist():
            draw.rectangle(box, outline=(*_TILE, 130))
    draw_outline(picture, survey.outline, overview, zoom)
    return picture


def draw_outline(picture: Image.Image, area: Any, overview: Overview, zoom: float) -> None:
    """Draw the area within which tiles are taken, if there is one, in magenta."""
    for ring in [] if area is None else rings_of(area):
        points = (ring - overview.area[:2]) * zoom / overview.downsample
        ImageDraw.Draw(picture).line(points.ravel().tolist(), _OUTLINE, width=3)


def plain_picture(path: Path) -> Image.Image | None:
    """Return a picture of a slide that has no mask, or None if it cannot be decoded."""
    try:
        with open_slide(path, _ANY_MPP) as slide:  # Its own pixel size may be what is wrong.
            *_, width, height = slide.pyramid.bounds
            factor = min(max(width, height) / _QC_SIDE, width, height)
            overview = overview_at(slide, 2 ** max(int(math.log2(factor)), 0))
    except SlideProblem:
        return None
    return Image.fromarray(_fitted(overview)[0])


def _fitted(overview: Overview) -> tuple[Rgb, float]:
    """A copy at the size of a QC picture, and how much larger that is."""
    zoom = min(_QC_SIDE / max(overview.pixels.shape[:2]), 4)
    height, width = (max(round(length * zoom), 1) for length in overview.pixels.shape[:2])
    return area_average(overview.pixels, width, height).copy(), zoom


def contact_sheet(items: Sequence[tuple[str, str, Path | None]]) -> Image.Image:
    """Lay out each slide's name, what is wrong with it, if anything, and its QC picture."""
    columns = max(math.ceil(math.sqrt(len(items))), 1)
    rows = max(math.ceil(len(items) / columns), 1)
    width, height = _CELL + _GAP, _CELL + _CAPTION + _GAP
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), "white")
    for number, item in enumerate(items):
        row, column = divmod(number, columns)
        sheet.paste(_cell(*item), (_GAP + column * width, _GAP + row * height))
    return sheet


def _cell(name: str, fault: str, path: Path | None) -> Image.Image:
    cell = Image.new("RGB", (_CELL, _CELL + _CAPTION), "white")
    draw = ImageDraw.Draw(cell)
    if path is None:
        draw.line((0, 0, _CELL, _CELL), _FAILED)
        draw.line((0, _CELL, _CELL, 0), _FAILED)
    else:
        with Image.open(path) as picture:
            cell.paste(ImageOps.pad(picture.convert("RGB"), (_CELL, _CELL), color="whitesmoke"))
    if fault:
        draw.rectangle((0, 0, _CELL - 1, _CELL - 1), outline=_FAILED, width=3)
    lines = _wrapped(f"{name}: {fault}" if fault else name)
    font = ImageFont.load_default(11)
    draw.multiline_text((0, _CELL + 2), lines, _FAILED if fault else "black", font, spacing=2)
    return cell


def _wrapped(caption: str, width: int = 34) -> str:
    """Fit two lines. The middle goes first: the start names the slide, the end its status."""
    text = " ".join(caption.split())
    if len(text) > 2 * width:
        text = f"{text[: width + 5]}...{text[8 - width :]}"
    return f"{text[:width]}\n{text[width:]}"
