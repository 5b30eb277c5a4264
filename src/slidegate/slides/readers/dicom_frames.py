"""The frames in one DICOM file: where their bytes are, and how to decode them."""

import os
import struct
from bisect import bisect_left
from itertools import pairwise
from typing import BinaryIO

import numpy as np
from pydicom import Dataset, encaps, uid

from slidegate.slides.problems import not_brightfield, truncated, unreadable, unsupported
from slidegate.slides.readers import codecs
from slidegate.slides.readers.colours import ycbcr_to_rgb
from slidegate.slides.readers.mosaic import check_fits_in_memory
from slidegate.slides.units import Rgb

_PIXEL_DATA = b"\xe0\x7f\x10\x00"
_ITEM_HEADER_BYTES = 8
_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_JPEG2000 = (
    uid.JPEG2000,
    uid.JPEG2000Lossless,
    uid.HTJ2K,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
)
_UNCOMPRESSED = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
_STREAM_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP")

Span = tuple[int, int]
"""A length and an offset, as `os.pread` takes them."""


class Frames:
    """The stored tiles of one DICOM file, which DICOM calls frames."""

    def __init__(self, header: Dataset, file: BinaryIO) -> None:
        """`file` stands where reading the header left it: at the pixel data."""
        self.size = (int(header.Columns), int(header.Rows))
        self.count = int(header.get("NumberOfFrames") or 1)
        self._descriptor = file.fileno()
        if (header.SamplesPerPixel, header.BitsAllocated) != (3, 8):
            raise not_brightfield(
                f"The image is not 8-bit RGB: a pixel is {header.SamplesPerPixel} × "
                f"{header.BitsAllocated} bits"
            )
        check_fits_in_memory(*self.size)
        syntax = header.file_meta.TransferSyntaxUID
        if syntax not in (*_JPEG, *_JPEG2000, *_UNCOMPRESSED):
            raise unsupported(f"The DICOM file's compression, {syntax.name}, cannot be read")
        if not file.read(8 if syntax.is_implicit_VR else 12).startswith(_PIXEL_DATA):
            raise truncated()
        # With YBR_RCT the components are RGB again once decoded. YBR_ICT promises the same, but
        # is also what converters call the plain YCbCr in Aperio's JPEG 2000.
        ycbcr = header.PhotometricInterpretation not in ("RGB", "YBR_RCT")
        if syntax in _UNCOMPRESSED:
            self._spans = self._plain_spans(file.tell())
            self.codec = self._plain_codec(header, ycbcr)
            return
        self._spans = self._encapsulated_spans(file)
        sample = self._bytes(max(self._spans, key=lambda spans: spans[0][0]))
        make_codec = codecs.jpeg_codec if syntax in _JPEG else codecs.jpeg2000_codec
        self.codec = make_codec(self.size, sample, ycbcr=ycbcr)

    def decode(self, number: int, reduction: int) -> Rgb:
        return self.codec.decode(self._bytes(self._spans[number]), reduction)

    def _bytes(self, spans: list[Span]) -> bytes:
        return b"".join(os.pread(self._descriptor, *span) for span in spans)

    def _check_within_file(self, end: int) -> None:
        if end > os.fstat(self._descriptor).st_size:
            raise truncated()

    def _plain_spans(self, start: int) -> list[list[Span]]:
        length = self.size[0] * self.size[1] * 3
        self._check_within_file(start + self.count * max(length, 1))
        return [[(length, start + number * length)] for number in range(self.count)]

    def _plain_codec(self, header: Dataset, ycbcr: bool) -> codecs.Codec:
        width, height = self.size
        by_plane = header.get("PlanarConfiguration") == 1

        def decode(data: bytes, reduction: int) -> Rgb:
            values = np.frombuffer(data, np.uint8)
            if by_plane:
                values = values.reshape(3, -1).T
            pixels = values.reshape(height, width, 3)
            return ycbcr_to_rgb(pixels) if ycbcr else pixels

        return codecs.Codec(decode)

    def _encapsulated_spans(self, file: BinaryIO) -> list[list[Span]]:
        """A frame is stored in one fragment or, rarely, in several."""
        listed = encaps.parse_basic_offsets(file)
        _, starts = encaps.parse_fragments(file)
        if len(starts) < self.count:
            raise truncated()
        (last,) = struct.unpack("<I", os.pread(self._descriptor, 4, starts[-1] + 4))
        ends = [*starts[1:], starts[-1] + _ITEM_HEADER_BYTES + last]
        self._check_within_file(ends[-1])
        if not {starts[0] + offset for offset in listed} <= set(starts):
            raise unreadable("its table of frames is damaged")
        spans = [
            (end - start - _ITEM_HEADER_BYTES, start + _ITEM_HEADER_BYTES)
            for start, end in zip(starts, ends, strict=True)
        ]
        if len(spans) == self.count:
            return [[span] for span in spans]
        firsts = [bisect_left(starts, starts[0] + offset) for offset in listed] or [
            number
            for number, (_, offset) in enumerate(spans)
            if os.pread(self._descriptor, 6, offset).startswith(_STREAM_STARTS)
        ]
        if len(firsts) != self.count:
            raise unreadable(f"it claims {self.count:,} frames, but holds {len(firsts):,}")
        return [spans[first:end] for first, end in pairwise([*firsts, len(spans)])]
