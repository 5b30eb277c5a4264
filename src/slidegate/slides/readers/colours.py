"""Whether a stored tile holds RGB or YCbCr.

Converters often copy tiles into a container whose tag says the wrong one, so the tile's own code
stream is asked first. Each `*_is_ycbcr` gives None where the stream does not say.
"""

import struct

import cv2
import numpy as np

from slidegate.slides.units import Rgb

_JFIF, _ADOBE, _START_OF_SCAN = 0xE0, 0xEE, 0xDA
_FRAME_HEADERS = (0xC0, 0xC1, 0xC2)
_JPEG2000_START = b"\xff\x4f\xff\x51"
_JP2_SIGNATURE = b"\0\0\0\x0cjP  "
_JP2_COLOURS = {b"colr\1\0\0\0\0\0\x10": False, b"colr\1\0\0\0\0\0\x12": True}  # sRGB, sYCC
_CODING_STYLE, _START_OF_TILE = 0x52, 0x90


def jpeg_is_ycbcr(stream: bytes) -> bool | None:
    """Go by the markers in libjpeg's order, then by subsampling, which RGB never has."""
    segments = _segments(stream, until=_START_OF_SCAN)
    if segments.get(_JFIF, b"").startswith(b"JFIF"):
        return True
    if (adobe := segments.get(_ADOBE, b"")).startswith(b"Adobe"):
        return adobe[11:12] != b"\0"
    frame = next((segments[marker] for marker in _FRAME_HEADERS if marker in segments), b"")
    component_ids, sampling = frame[6::3], frame[7::3]
    if component_ids == b"RGB":
        return False
    return True if len(set(sampling)) > 1 else None


def split_jp2(data: bytes) -> tuple[bytes, bytes]:
    """Return the JP2 boxes, if there are any, and the JPEG 2000 code stream."""
    start = data.find(b"jp2c") if data.startswith(_JP2_SIGNATURE) else 0
    start = data.find(_JPEG2000_START, start, start + 16)
    if start < 0 or len(data) < start + 48:
        raise ValueError("not a JPEG 2000 code stream")
    return data[:start], data[start:]


def is_subsampled(stream: bytes) -> bool:
    """Whether a JPEG 2000 stream's second component has fewer columns than its first."""
    return stream[46] != stream[43]


def jpeg2000_is_ycbcr(boxes: bytes, stream: bytes) -> bool | None:
    """Go by the stream, then the boxes. A stream with a colour transform decodes to RGB."""
    if _segments(stream, until=_START_OF_TILE).get(_CODING_STYLE, b"")[4:5] == b"\1":
        return False
    if is_subsampled(stream):
        return True
    return next((ycbcr for box, ycbcr in _JP2_COLOURS.items() if box in boxes), None)


def looks_like_ycbcr(components: Rgb, *, tagged: bool) -> bool:
    """Judge a tile of tissue that does not say. Without clear evidence, the tag stands.

    Stains darken green about as much as red, while Cb stays near 128 however dark the tissue is.
    """
    step = max(components.shape) // 512 + 1
    pixels = components[::step, ::step].reshape(-1, 3)
    first, second = pixels[pixels.any(axis=1), :2].T.astype(np.float64)  # Zeros are padding.
    if len(first) < 256 or first.std() < 5:
        return tagged
    if np.cov(first, second)[0, 1] > 0.6 * first.var():
        return False
    return tagged or bool(second.std() < 0.4 * first.std() and abs(second.mean() - 128) < 35)


def ycbcr_to_rgb(components: Rgb) -> Rgb:
    return np.asarray(cv2.cvtColor(components[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB), np.uint8)


def _segments(stream: bytes, until: int) -> dict[int, bytes]:
    """The header's segments by marker. JPEG and JPEG 2000 frame them alike."""
    segments: dict[int, bytes] = {}
    place = 2
    while place + 4 <= len(stream):
        prefix, marker, length = struct.unpack_from(">BBH", stream, place)
        if prefix != 0xFF or marker == until:
            break
        segments.setdefault(marker, stream[place + 4 : place + 2 + length])
        place += 2 + length
    return segments
