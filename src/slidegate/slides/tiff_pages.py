"""The pages of a TIFF file as mosaics."""

import math
import os
import struct
from collections.abc import Callable

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage

from slidegate.slides import codecs
from slidegate.slides.mosaic import Mosaic
from slidegate.slides.problems import SlideProblem, not_brightfield, truncated, unreadable
from slidegate.slides.pyramid import check_size
from slidegate.slides.units import Rgb

_APERIO_JPEG2000 = (COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB)


def page_size(page: TiffPage) -> tuple[int, int]:
    return page.imagewidth, page.imagelength


def checked_pages(tiff: TiffFile) -> list[TiffPage]:
    """List the top-level pages, once it is clear that the file holds all that they point to."""
    pages = [page.aspage() for page in tiff.pages]
    if not pages:
        raise truncated()
    for page in pages:
        _check(page)
    # tifffile just stops at a page that lies past the end; the last one must point to none.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    (following,) = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
    if following + tiff.tiff.tagnosize > tiff.filehandle.size:
        raise truncated()
    return pages


def sub_pages(page: TiffPage) -> list[TiffPage]:
    """List the reduced copies that hang from a page, as in OME-TIFF."""
    pages = [child.aspage() for child in page.pages or ()]
    if len(pages) < len(page.subifds or ()):
        raise truncated()
    for child in pages:
        _check(child)
    return pages


def _check(page: TiffPage) -> None:
    check_size(page_size(page))
    if not page.dataoffsets or len(page.dataoffsets) != len(page.databytecounts):
        raise truncated()
    if np.add(page.dataoffsets, page.databytecounts).max() > page.parent.filehandle.size:
        raise truncated()
    # OpenSlide would take the tiles that are not there for glass, and misplace the others.
    if page.is_tiled and len(page.dataoffsets) != math.prod(page.chunked):
        raise _false_size(page)


def _false_size(page: TiffPage) -> SlideProblem:
    return unreadable(
        f"it claims {page.imagewidth:,} × {page.imagelength:,} pixels, "
        f"which {len(page.dataoffsets):,} stored pieces do not make"
    )


def page_mosaic(page: TiffPage) -> Mosaic:
    colour = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    if not colour or page.dtype != np.uint8 or page.samplesperpixel not in (3, 4):
        raise not_brightfield(
            f"The image is not 8-bit RGB: a pixel is {page.samplesperpixel} × {page.dtype}"
        )
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise unreadable(f"its compression, {page.compression!r}, is not supported")
    size = page_size(page)
    strip = (page.imagewidth, min(page.rowsperstrip, page.imagelength))
    piece_size = (page.tilewidth, page.tilelength) if page.is_tiled else strip
    if min(piece_size) < 1:
        raise unreadable("its tiles have no size")
    planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
    count = len(page.dataoffsets) // planes
    decode_plane, reductions = _codec(page, piece_size)
    descriptor = page.parent.filehandle.fileno()
    offsets, lengths = page.dataoffsets, page.databytecounts

    def decode(number: int, reduction: int) -> Rgb | None:
        parts = []
        for index in range(number, planes * count, count):
            if not lengths[index]:
                return None
            data = os.pread(descriptor, lengths[index], offsets[index])
            parts.append(decode_plane(data, index, reduction))
        pixels = parts[0] if planes == 1 else np.concatenate(parts, axis=2)
        return _without_extra_sample(pixels, page) if pixels.shape[2] == 4 else pixels

    mosaic = Mosaic(size, piece_size, decode, reductions)
    if count != mosaic.columns * mosaic.rows:
        raise _false_size(page)
    return mosaic


def _without_extra_sample(pixels: Rgb, page: TiffPage) -> Rgb:
    if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):  # The colours are already scaled by alpha.
        return pixels[..., :3] + np.minimum(255 - pixels[..., 3:], 255 - pixels[..., :3])
    if page.extrasamples == (EXTRASAMPLE.UNSPECIFIED,):
        return pixels[..., :3]
    return codecs.over_white(pixels)


def _codec(
    page: TiffPage, size: tuple[int, int]
) -> tuple[Callable[[bytes, int, int], Rgb], tuple[int, ...]]:
    """Return a function of a piece's bytes, index and reduction, and the reductions it allows."""
    ycbcr = page.photometric == PHOTOMETRIC.YCBCR
    interleaved = page.planarconfig == PLANARCONFIG.CONTIG and page.samplesperpixel == 3
    if interleaved and page.compression == COMPRESSION.JPEG:
        header = codecs.jpeg_header(ycbcr=ycbcr, tables=page.jpegtables)
        return (
            lambda data, _, reduction: codecs.decode_jpeg(data, size, reduction, header)
        ), codecs.JPEG_REDUCTIONS
    if interleaved and page.compression in _APERIO_JPEG2000 and page.is_svs:
        ycbcr = page.compression == COMPRESSION.APERIO_JP2000_YCBC
        return (lambda data, *_: codecs.decode_jpeg2000(data, size, ycbcr=ycbcr)), (1,)
    if ycbcr:  # tifffile would hand back the three components unconverted.
        raise unreadable("it stores YCbCr in a way that is not supported")
    decode_any = page.decode

    def decode(data: bytes, index: int, reduction: int) -> Rgb:
        return np.asarray(decode_any(data, index, jpegtables=page.jpegtables)[0]).squeeze(0)

    return decode, (1,)
