"""Write a slide in Aperio's format."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import cv2
import imagecodecs
import numpy as np
import tifffile

from slidegate.runtime.files import atomic
from slidegate.slides.pyramid import shrink
from slidegate.slides.units import Rgb

Coding = Literal["jpeg", "jpeg_rgb", "jpeg2000", "jpeg2000_ycbcr"]
EncodedLevel = tuple[tuple[int, int], Iterable[bytes]]
"""A level's width and height, and its compressed tiles row by row."""

TILE = 256
_COMPRESSION = {"jpeg": 7, "jpeg_rgb": 7, "jpeg2000": 33005, "jpeg2000_ycbcr": 33003}
# About the same error in RGB.
_DECIBELS = {"jpeg2000": 38, "jpeg2000_ycbcr": 42}


def write_slide(
    path: Path,
    pixels: Rgb,
    mpp: float | None,
    *,
    objective: float | None = None,
    coding: Coding = "jpeg",
    downsamples: Sequence[int] = (4, 16, 64),
) -> None:
    """Write (height, width, 3) pixels as a pyramid, leaving out levels smaller than a tile."""
    factors = [1, *(factor for factor in downsamples if max(pixels.shape) >= TILE * factor)]
    images = (shrink(pixels, factor) for factor in factors)
    levels = (((image.shape[1], image.shape[0]), encode_tiles(image, coding)) for image in images)
    write_levels(path, levels, mpp, objective=objective, coding=coding)


def write_levels(
    path: Path,
    levels: Iterable[EncodedLevel],
    mpp: float | None,
    *,
    objective: float | None = None,
    coding: Coding = "jpeg",
) -> None:
    """Write tiles from `encode_tiles`, for slides too large to hold as pixels."""
    fields = {"AppMag": objective, "MPP": mpp}
    stated = "".join(f"|{key} = {value}" for key, value in fields.items() if value is not None)
    with atomic(path) as temporary, tifffile.TiffWriter(temporary) as tiff:
        for (width, height), tiles in levels:
            tiff.write(
                iter(tiles),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                photometric="rgb",
                compression=_COMPRESSION[coding],
                compressionargs={"outcolorspace": "rgb"} if coding == "jpeg_rgb" else None,
                description=f"Aperio Image Library\n{width}x{height} ({TILE}x{TILE}){stated}",
                metadata=None,
            )


def encode_tiles(pixels: Rgb, coding: Coding, jpeg_quality: int = 80) -> Iterator[bytes]:
    """Yield an image's compressed tiles, row by row."""
    for y in range(0, pixels.shape[0], TILE):
        for x in range(0, pixels.shape[1], TILE):
            tile = pixels[y : y + TILE, x : x + TILE]
            padding = [(0, TILE - tile.shape[0]), (0, TILE - tile.shape[1]), (0, 0)]
            yield bytes(_encode(np.pad(tile, padding, mode="edge"), coding, jpeg_quality))


def _encode(tile: Rgb, coding: Coding, jpeg_quality: int) -> bytes | bytearray:
    if coding == "jpeg":
        return imagecodecs.jpeg8_encode(tile, jpeg_quality, subsampling=(2, 2))
    if coding == "jpeg_rgb":
        return imagecodecs.jpeg8_encode(tile, jpeg_quality, outcolorspace="rgb")
    if coding == "jpeg2000_ycbcr":
        tile = np.ascontiguousarray(cv2.cvtColor(tile, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]], "u1")
    return imagecodecs.jpeg2k_encode(
        tile, _DECIBELS[coding], codecformat="j2k", reversible=False, mct=coding == "jpeg2000"
    )
