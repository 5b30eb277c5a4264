"""Three grey channels, which may be a brightfield scan's red, green and blue, or three dyes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from slidegate.slides.problems import DamagedRegion, not_brightfield
from slidegate.slides.pyramid import Pyramid, cheapest
from slidegate.slides.readers.scenes import patches
from slidegate.slides.units import Box

_DYE = re.compile(r"dapi|hoechst|fitc|tritc|\bcy ?\d|alexa|\baf ?\d{3}|[gry]fp|opal|texas", re.I)
_PRIMARIES: dict[tuple[int, ...], str] = {(255, 0, 0): "r", (0, 255, 0): "g", (0, 0, 255): "b"}


@dataclass(frozen=True)
class Channel:
    name: str = ""
    colour: tuple[int, ...] = ()
    """The red, green and blue in which viewers show it."""
    is_fluorescent: bool = False


def rgb_order(channels: Sequence[Channel]) -> list[int]:
    """Return the places of red, green and blue: by name, else by colour, else as stored."""
    if any(channel.is_fluorescent or _DYE.search(channel.name) for channel in channels):
        raise not_brightfield("The file's channels are fluorescent dyes")
    short = {"red": "r", "green": "g", "blue": "b"}
    names = [short.get(name := channel.name.strip().lower(), name) for channel in channels]
    colours = [_PRIMARIES.get(channel.colour, "") for channel in channels]
    for letters in (names, colours):
        if sorted(letters) == sorted("rgb"):
            return [letters.index(letter) for letter in "rgb"]
    return [0, 1, 2]


def refuse_dark_field(pyramid: Pyramid) -> None:
    """Refuse fluorescence that the file does not declare, known by dim or one-coloured pixels."""
    level = cheapest(level for level in pyramid.levels if level.stored_downsample <= 16)
    read = level.reader(0)
    whole = Box(0, 0, *pyramid.size).shrunk(level.downsample)
    samples = []
    for box in patches((max(whole.width, 1), max(whole.height, 1))):
        with suppress(DamagedRegion):
            samples.append(read(box).reshape(-1, 3))
    if not samples:
        return
    pixels = np.vstack(samples)
    brightest, darkest = pixels.max(axis=1), pixels.min(axis=1)
    # Pure black and pure white are what fills the parts that were not scanned.
    scanned = (brightest > 0) & (darkest < 255)
    light = scanned & (brightest > 80) & (darkest > brightest / 4)
    if light.sum() < scanned.sum() / 4:
        raise not_brightfield("The file's three channels are dark, as fluorescence is")
