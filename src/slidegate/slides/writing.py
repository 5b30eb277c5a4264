"""Write a slide in Aperio's format."""

from pathlib import Path

import tifffile

from slidegate.files import atomic
from slidegate.slides.pyramid import area_average
from slidegate.slides.units import Rgb

_LEVEL_STEP = 4


def write_slide(
    path: Path, pixels: Rgb, mpp: float, *, tile_size: int = 256, quality: int = 85
) -> None:
    """Write (height, width, 3) pixels as a JPEG pyramid, each level a quarter of the last."""
    height, width = pixels.shape[:2]
    description = (
        f"Aperio Image Library\n{width}x{height} ({tile_size}x{tile_size}) JPEG/YCC Q={quality}"
        f"|MPP = {mpp}"
    )
    with atomic(path) as temporary, tifffile.TiffWriter(temporary) as tiff:
        while True:
            tiff.write(
                pixels,
                tile=(tile_size, tile_size),
                compression="jpeg",
                compressionargs={"level": quality},
                description=description,
                metadata=None,
            )
            height, width = height // _LEVEL_STEP, width // _LEVEL_STEP
            if min(height, width) < tile_size:
                return
            pixels = pixels[: height * _LEVEL_STEP, : width * _LEVEL_STEP]
            pixels = area_average(pixels, width, height)
