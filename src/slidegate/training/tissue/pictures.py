"""Reads patches at the scale of the study's tiles."""

import math
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from slidegate.errors import InputError
from slidegate.runtime.threads import map_ahead
from slidegate.slides.pyramid import area_average
from slidegate.slides.units import Rgb
from slidegate.study.tiles import Tiles


def read_patch(path: Path, mpp: float, tiles: Tiles) -> Rgb:
    """Return the middle of a patch, with the area and the size of a tile."""
    try:
        with Image.open(path) as picture:
            if picture.mode not in {"RGB", "RGBA", "P"}:
                raise InputError(f"The patch {path} is not in colour: its mode is {picture.mode}.")
            pixels = np.asarray(picture.convert("RGB"))
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"The patch {path} cannot be read: {error}.") from error
    same_scale = math.isclose(mpp, tiles.mpp[0], rel_tol=tiles.tolerance)
    side = tiles.size if same_scale else round(tiles.size * tiles.mpp[0] / mpp)
    height, width = pixels.shape[:2]
    if min(height, width) < side:
        raise InputError(
            f"The patch {path} is {min(height, width) * mpp:.0f} µm across, and a tile "
            f"{tiles.size * tiles.mpp[0]:.0f} µm. Lower `tiles.size`, or check the patches' `mpp`."
        )
    top, left = (height - side) // 2, (width - side) // 2
    return area_average(pixels[top : top + side, left : left + side], tiles.size, tiles.size)


def decoded(patches: pd.DataFrame, tiles: Tiles, folder: Path, threads: int) -> Rgb:
    """Return (N, size, size, 3), mapped from a nameless file, so that no epoch decodes again."""
    shape = (len(patches), tiles.size, tiles.size, 3)
    if patches.empty:
        return np.empty(shape, np.uint8)
    sources = zip(patches["file"], patches["mpp"], strict=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        for pixels in map_ahead(
            lambda source: read_patch(*source, tiles), sources, threads=threads, ahead=8 * threads
        ):
            file.write(pixels.tobytes())
        file.flush()
        return np.memmap(file, np.uint8, "r", shape=shape)
