"""Levels made of separately compressed pieces, each of which is decoded once."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from slidegate.slides.problems import DamagedRegion, too_large, unreadable
from slidegate.slides.pyramid import Level, ReadBox
from slidegate.slides.readers.codecs import CODEC_ERRORS
from slidegate.slides.units import WHITE, Box, Rgb

_CACHE_BYTES = 384 << 20
_SPARE_BYTES = 16 << 20  # On a narrow slide, threads work on several bands at once.
_LARGEST_PIECE_BYTES = 1_200_000_000


@dataclass(frozen=True)
class Mosaic:
    """An image as it is stored: in tiles, in strips, or in one piece."""

    size: tuple[int, int]
    piece_size: tuple[int, int]
    decode: Callable[[int, int], Rgb | None]
    """From a piece's number, row by row, and a reduction, to its pixels; None if not scanned."""
    reductions: tuple[int, ...] = (1,)
    """The factors by which the codec can shrink a piece while it decodes."""
    mistagged: bool = False
    """Whether a reader that trusts the container's colour tag would go wrong."""

    @property
    def columns(self) -> int:
        return -(-self.size[0] // self.piece_size[0])

    @property
    def rows(self) -> int:
        return -(-self.size[1] // self.piece_size[1])

    def piece(self, number: int) -> Box:
        row, column = divmod(number, self.columns)
        width, height = self.piece_size
        return Box(column * width, row * height, width, height).overlap(Box(0, 0, *self.size))

    def levels(self, downsample: int) -> Iterator[Level]:
        """Offer the image, which is `downsample` times smaller than level 0, at each reduction."""
        check_fits_in_memory(*self.piece_size)
        for reduction in self.reductions:
            seams = zip(self.piece_size, self.size, strict=True)
            if all(piece % reduction == 0 or piece >= whole for piece, whole in seams):
                reader, single = partial(self.reader, reduction), self.rows * self.columns == 1
                yield Level(downsample * reduction, reader, reduction, in_one_piece=single)

    def reader(self, reduction: int, band_height: int) -> ReadBox:
        """Return a function that reads boxes of the image, shrunk by `reduction`."""
        return _Pass(self, reduction, band_height).read


def check_fits_in_memory(width: int, height: int, bytes_per_pixel: int = 3) -> None:
    if width * height * bytes_per_pixel > _LARGEST_PIECE_BYTES:
        raise too_large(
            f"The file holds {width:,} × {height:,} pixels in one piece, too many to decode at "
            "once. Convert it to tiles: `vips tiffsave IN OUT.tif --tile --pyramid --bigtiff`."
        )


class PieceCache:
    """Keeps decoded pieces until the next band has used them."""

    def __init__(
        self, decode: Callable[[int], Rgb | None], piece_bytes: int, pieces_in_band: int
    ) -> None:
        cache_bytes = min(pieces_in_band * piece_bytes + _SPARE_BYTES, _CACHE_BYTES)
        self._decode = decode
        self._slot = lru_cache(max(cache_bytes // piece_bytes, 1))(_Slot)
        self._lock = threading.Lock()

    def get(self, number: int) -> Rgb | None:
        with self._lock:
            slot = self._slot(number)
        with slot.lock:
            if not slot.filled:
                try:
                    slot.pixels, slot.filled = self._decode(number), True
                except CODEC_ERRORS as error:
                    raise DamagedRegion(str(error)) from error
                except OSError as error:  # A disk or a network failed, not this tile.
                    raise unreadable(error) from error
            return slot.pixels


class _Pass:
    """One sweep over a mosaic."""

    def __init__(self, mosaic: Mosaic, reduction: int, band_height: int) -> None:
        self._mosaic, self._reduction, self._columns = mosaic, reduction, mosaic.columns
        self._whole = Box(0, 0, *(-(-length // reduction) for length in mosaic.size))
        self._width, self._height = (-(-length // reduction) for length in mosaic.piece_size)
        in_band = self._columns * (band_height // self._height + 3)
        self._pieces = PieceCache(self._decode, self._width * self._height * 3, in_band)

    def read(self, box: Box) -> Rgb:
        pixels = np.empty((box.height, box.width, 3), np.uint8)
        inside = box.overlap(self._whole)
        if inside != box:
            pixels.fill(WHITE)
        columns = list(_spans(inside.x, inside.width, self._width, box.x))
        for row, rows_in, rows_out in _spans(inside.y, inside.height, self._height, box.y):
            for column, columns_in, columns_out in columns:
                piece = self._pieces.get(row * self._columns + column)
                part = WHITE if piece is None else piece[rows_in, columns_in]
                pixels[rows_out, columns_out] = part
        return pixels

    def _decode(self, number: int) -> Rgb | None:
        pixels = self._mosaic.decode(number, self._reduction)
        if pixels is None or pixels.shape == (self._height, self._width, 3):
            return pixels
        # The last piece of a row or column may stop at the image's edge.
        *_, width, height = (-(-length // self._reduction) for length in self._mosaic.piece(number))
        heights, widths = {height, self._height}, {width, self._width}
        if pixels.shape not in {(h, w, 3) for h in heights for w in widths}:
            raise DamagedRegion(f"stored tile {number} has the shape {pixels.shape}")
        return pixels


class _Slot:
    """A piece's place in the cache. Other threads wait here while one decodes it."""

    def __init__(self, number: int) -> None:
        self.lock = threading.Lock()
        self.filled = False
        self.pixels: Rgb | None = None


def _spans(start: int, length: int, step: int, origin: int) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis, yield each piece touched, the part of it used, and where that part goes."""
    stop = start + length
    for index in range(start // step, -(-stop // step) if length else 0):
        edge = index * step
        first, last = max(start, edge), min(stop, edge + step)
        yield index, slice(first - edge, last - edge), slice(first - origin, last - origin)
