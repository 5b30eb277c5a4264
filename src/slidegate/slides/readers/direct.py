"""Put direct decoding in OpenSlide's place, on each level where the two agree."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from slidegate.slides.problems import DamagedRegion
from slidegate.slides.pyramid import Level, Pyramid, ReadBox, whole_downsample
from slidegate.slides.readers.mosaic import Mosaic
from slidegate.slides.units import Box, Rgb

# Grey levels, on average. Codecs round differently; a wrong colour space is off by tens.
_AGREE_WITHIN = 1.5


def with_direct_levels(reference: Pyramid, mosaics: Sequence[Mosaic]) -> Pyramid:
    """Return the same pyramid with `mosaics` serving its levels, if they match OpenSlide."""
    stored: dict[int | None, list[Mosaic]] = {}
    for mosaic in mosaics:
        stored.setdefault(whole_downsample(reference.size, mosaic.size), []).append(mosaic)
    levels: list[Level] = []
    for level in reference.levels:
        matches = stored.get(level.downsample, [])
        if len(matches) == 1 and _agree(level, matches[0]):
            levels += matches[0].levels(level.downsample)
        elif level.downsample == 1:
            return reference
        else:
            levels.append(level)
    return replace(reference, reader_name="direct", levels=levels)


def _agree(level: Level, mosaic: Mosaic) -> bool:
    """Compare the middle of the image, or the corner where OpenSlide is exact on any level."""
    middle = mosaic.rows // 2 * mosaic.columns + mosaic.columns // 2
    numbers = [middle, middle + 1, 0] if level.downsample == 1 else [0]
    ours, theirs = mosaic.reader(1, 0), level.reader(0)
    for number in numbers:
        box = mosaic.piece(number % (mosaic.rows * mosaic.columns))
        if (expected := _attempt(theirs, box)) is not None:
            found = _attempt(ours, box)
            return found is not None and bool(
                np.abs(found.astype(np.int16) - expected).mean() <= _AGREE_WITHIN
            )
    return False


def _attempt(read: ReadBox, box: Box) -> Rgb | None:
    try:
        return read(box)
    except DamagedRegion:
        return None
