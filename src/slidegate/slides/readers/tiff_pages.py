"""The pages of a TIFF file as mosaics."""

import math
import os
import struct
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage

from slidegate.slides.problems import SlideProblem, not_brightfield, truncated, unreadable
from slidegate.slides.pyramid import check_size
from slidegate.slides.readers import codecs
from slidegate.slides.readers.colours import ycbcr_to_rgb
from slidegate.slides.readers.mosaic import Mosaic, check_fits_in_memory
from slidegate.slides.units import Rgb

_JPEG2000 = (
    *(COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB),
    *(COMPRESSION.JPEG2000, COMPRESSION.JPEG_2000_LOSSY),
)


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


def page_mosaic(*pages: TiffPage) -> Mosaic:
    """The image in one RGB page, or in a grey page each for red, green and blue."""
    page = pages[0]
    _check_colour(pages)
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise unreadable(f"its compression, {page.compression!r}, is not supported")
    if min(piece_size := _piece_size(page)) < 1:
        raise unreadable("its tiles have no size")
    if (
        len(
            {
                (channel_page.shape, channel_page.compression, _piece_size(channel_page))
                for channel_page in pages
            }
        )
        > 1
    ):
        raise unreadable("its colour channels are not stored alike")
    check_fits_in_memory(*piece_size)
    planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
    count = len(page.dataoffsets) // planes
    most_detailed = int(np.argmax(page.databytecounts[:count]))
    page_codecs = [_codec(channel_page, most_detailed) for channel_page in pages]

    def components(number: int, reduction: int) -> Rgb | None:
        parts = []
        for channel_page, codec in zip(pages, page_codecs, strict=True):
            for index in range(number, planes * count, count):
                if not channel_page.databytecounts[index]:
                    return None
                data = _piece_bytes(channel_page, index)
                parts.append(
                    codec.decode(data, reduction) if codec else _decode(channel_page, data, index)
                )
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    # Bio-Formats tags its red, green and blue JPEG planes as YCbCr.
    doubtful = planes == 3 and page.photometric == PHOTOMETRIC.YCBCR
    ycbcr = doubtful and codecs.judged(lambda: components(most_detailed, 1), tagged=False)

    def decode(number: int, reduction: int) -> Rgb | None:
        if (pixels := components(number, reduction)) is None:
            return None
        if pixels.shape[2] == 4:
            return _without_extra_sample(pixels, page)
        return ycbcr_to_rgb(pixels) if ycbcr else pixels

    mosaic = Mosaic(page_size(page), piece_size, decode)
    if count != mosaic.columns * mosaic.rows:
        raise _false_size(page)
    if codec := page_codecs[0]:
        mistagged = codec.mistagged or doubtful != ycbcr
        return replace(mosaic, reductions=codec.reductions, mistagged=mistagged)
    return mosaic


def _check_colour(pages: Sequence[TiffPage]) -> None:
    page, samples = pages[0], sum(channel_page.samplesperpixel for channel_page in pages)
    if page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
        colour = len(pages) == 1 and samples in (3, 4)
    else:
        colour = page.photometric == PHOTOMETRIC.MINISBLACK and samples == 3
    if not colour or any(channel_page.dtype != np.uint8 for channel_page in pages):
        raise not_brightfield(f"The image is not 8-bit RGB: a pixel is {samples} × {page.dtype}")


def _piece_size(page: TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilewidth, page.tilelength
    return page.imagewidth, min(page.rowsperstrip, page.imagelength)


def _piece_bytes(page: TiffPage, index: int) -> bytes:
    descriptor = page.parent.filehandle.fileno()
    return os.pread(descriptor, page.databytecounts[index], page.dataoffsets[index])


def _without_extra_sample(pixels: Rgb, page: TiffPage) -> Rgb:
    if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):  # The colours are already scaled by alpha.
        return pixels[..., :3] + np.minimum(255 - pixels[..., 3:], 255 - pixels[..., :3])
    if page.extrasamples == (EXTRASAMPLE.UNSPECIFIED,):
        return pixels[..., :3]
    return codecs.over_white(pixels)


def _codec(page: TiffPage, sample: int) -> codecs.Codec | None:
    """Return our own codec for the page's pieces; None where tifffile's serves."""
    size, ycbcr = _piece_size(page), page.photometric == PHOTOMETRIC.YCBCR
    samples = page.samplesperpixel if page.planarconfig == PLANARCONFIG.CONTIG else 1
    tables = page.jpegtables or b""
    if page.compression == COMPRESSION.JPEG and samples == 1:
        return codecs.grey_jpeg_codec(size, tables)
    if page.compression == COMPRESSION.JPEG and samples == 3:
        return codecs.jpeg_codec(size, _piece_bytes(page, sample), ycbcr=ycbcr, tables=tables)
    if page.compression in _JPEG2000 and samples == 3:
        if page.is_svs:  # Bio-Formats uses the same number for RGB.
            ycbcr = page.compression == COMPRESSION.APERIO_JP2000_YCBC
        return codecs.jpeg2000_codec(size, _piece_bytes(page, sample), ycbcr=ycbcr)
    if ycbcr and samples > 1:  # tifffile would hand back the three components unconverted.
        raise unreadable("it stores YCbCr in a way that is not supported")
    _ = page.decode  # Made on first use, which reads the file and so must not be in a thread.
    return None


def _decode(page: TiffPage, data: bytes, index: int) -> Rgb:
    return np.asarray(page.decode(data, index, jpegtables=page.jpegtables)[0]).squeeze(0)
