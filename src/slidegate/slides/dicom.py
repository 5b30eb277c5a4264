"""DICOM slides: a series of files, one for each level."""

import os
import struct
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, dcmread, encaps, uid
from pydicom.errors import BytesLengthException, InvalidDicomError

from slidegate.slides import codecs
from slidegate.slides.mosaic import Mosaic
from slidegate.slides.problems import truncated, unreadable
from slidegate.slides.units import Rgb

_PIXEL_DATA = b"\xe0\x7f\x10\x00OB\x00\x00\xff\xff\xff\xff"
_ITEM_HEADER_BYTES = 8
_HEADER_ERRORS = (
    *(InvalidDicomError, BytesLengthException, NotImplementedError),
    *(OSError, EOFError, ValueError, struct.error),
)


def series_of(path: Path) -> str | None:
    """Return the file's series, or None if it is not DICOM."""
    try:
        with path.open("rb") as file:
            element = dcmread(file, stop_before_pixels=True).get_item("SeriesInstanceUID")
    except _HEADER_ERRORS:
        return None
    # Taken raw, because pydicom warns of every scanner's slightly malformed identifiers.
    return element.value.rstrip(b"\0 ").decode("latin-1") if element and element.value else None


def dicom_mosaics(paths: Sequence[Path], resources: ExitStack) -> list[Mosaic]:
    """Return the levels that are a full grid of JPEG or JPEG 2000 frames."""
    mosaics = []
    for path in paths:
        file = resources.enter_context(path.open("rb"))
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            header = dcmread(file, stop_before_pixels=True)
            if _is_full_grid(header) and file.read(len(_PIXEL_DATA)) == _PIXEL_DATA:
                mosaics.append(_mosaic(header, file))
    return [mosaic for mosaic in mosaics if mosaic]


def _is_full_grid(header: Dataset) -> bool:
    return (
        header.file_meta.get("TransferSyntaxUID")
        in (uid.JPEGBaseline8Bit, uid.JPEG2000, uid.JPEG2000Lossless)
        and header.get("DimensionOrganizationType") == "TILED_FULL"
        and not {"LABEL", "OVERVIEW", "THUMBNAIL"} & set(header.get("ImageType", ()))
    )


def _mosaic(header: Dataset, file: BinaryIO) -> Mosaic | None:
    listed = encaps.parse_basic_offsets(file)
    count, starts = encaps.parse_fragments(file)
    descriptor = file.fileno()

    def span(number: int) -> tuple[int, int]:
        (length,) = struct.unpack("<I", os.pread(descriptor, 4, starts[number] + 4))
        return length, starts[number] + _ITEM_HEADER_BYTES

    if count < int(header.NumberOfFrames) or sum(span(-1)) > os.fstat(descriptor).st_size:
        raise truncated()
    # OpenSlide trusts this table, and crashes the process if it points into the wrong place.
    if not {starts[0] + offset for offset in listed} <= set(starts):
        raise unreadable("its table of frames is damaged")
    size = (header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows)
    frame = (header.Columns, header.Rows)
    # With YBR_ICT and YBR_RCT, JPEG 2000 itself converts to RGB.
    ycbcr = header.PhotometricInterpretation.startswith("YBR_FULL")
    is_jpeg = header.file_meta.TransferSyntaxUID == uid.JPEGBaseline8Bit
    start = codecs.jpeg_header(ycbcr=ycbcr)

    def decode(number: int, reduction: int) -> Rgb:
        data = os.pread(descriptor, *span(number))
        if is_jpeg:
            return codecs.decode_jpeg(data, frame, reduction, start)
        return codecs.decode_jpeg2000(data, frame, ycbcr=ycbcr)

    mosaic = Mosaic(size, frame, decode, codecs.JPEG_REDUCTIONS if is_jpeg else (1,))
    return mosaic if count == mosaic.columns * mosaic.rows else None
