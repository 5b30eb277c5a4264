"""Levels whose parts lie anywhere, and may overlap: camera frames, or several scenes."""

from collections.abc import Callable

import numpy as np

from slidegate.slides.problems import DamagedRegion
from slidegate.slides.pyramid import Level, ReadBox
from slidegate.slides.readers.mosaic import PieceCache, check_fits_in_memory
from slidegate.slides.units import WHITE, Box, Integers, Rgb


def collage_reader(places: Integers, read_part: Callable[[int, Box], Rgb]) -> ReadBox:
    """Paint parts on white, later ones on top.

    `places` is (N, 4): x, y, width and height. `read_part` takes a row of it, and a box in that
    part's own pixels.
    """
    left, top = places[:, 0].copy(), places[:, 1].copy()
    right, bottom = left + places[:, 2], top + places[:, 3]

    def read(box: Box) -> Rgb:
        pixels = np.full((box.height, box.width, 3), WHITE, np.uint8)
        across = (left < box.x + box.width) & (right > box.x)
        down = (top < box.y + box.height) & (bottom > box.y)
        for number in np.flatnonzero(across & down).tolist():
            place = Box(*places[number].tolist())
            shown = place.overlap(box)
            inside = shown._replace(x=shown.x - place.x, y=shown.y - place.y)
            pixels[shown.within(box)] = read_part(number, inside)
        return pixels

    return read


def loose_pieces(places: Integers, decode: Callable[[int], Rgb], downsample: int) -> Level:
    """A level of separately compressed pieces, each of which is decoded once."""
    width, height = places[:, 2:].max(axis=0).tolist()
    check_fits_in_memory(width, height)
    columns = int(np.ptp(places[:, 0])) // width + 2

    def checked(number: int) -> Rgb:
        pixels = decode(number)
        if pixels.shape != (places[number, 3], places[number, 2], 3):
            raise DamagedRegion(f"stored tile {number} has the shape {pixels.shape}")
        return pixels

    def reader(band_height: int) -> ReadBox:
        pieces = PieceCache(checked, width * height * 3, columns * (band_height // height + 3))

        def read_part(number: int, box: Box) -> Rgb:
            return np.asarray(pieces.get(number))[box.within(Box(0, 0, width, height))]

        return collage_reader(places, read_part)

    return Level(downsample, reader, in_one_piece=len(places) == 1)


def extent(places: Integers) -> tuple[int, int]:
    """The width and height that hold all the places."""
    width, height = (places[:, :2] + places[:, 2:]).max(axis=0).tolist()
    return width, height
