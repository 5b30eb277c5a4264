"""Pictures for checking masks and tiles by eye."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from slidegate.slides.grid import TilePlan

_QC_SIDE = 1024
_CELL, _CAPTION, _GAP = 240, 30, 8
_OUTLINE, _TILE, _FAILED = (0, 170, 0), (0, 60, 255), (200, 30, 30)


def qc_picture(plan: TilePlan) -> Image.Image:
    """The slide, greyed outside the tissue mask (green), with the chosen tiles (blue)."""
    overview = plan.overview
    zoom = min(_QC_SIDE / max(plan.mask.shape), 4)
    height, width = (max(round(length * zoom), 1) for length in plan.mask.shape)
    pixels = cv2.resize(overview.pixels, (width, height), interpolation=cv2.INTER_AREA)
    mask = cv2.resize(plan.mask.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST)
    pixels = np.where(mask[..., None], pixels, pixels // 2 + 96)
    outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    picture = Image.fromarray(cv2.drawContours(pixels, outlines, -1, _OUTLINE))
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
