"""Decode one stored tile to RGB. None of these holds the GIL while it works."""

import struct

import cv2
import imagecodecs
import numpy as np
import simplejpeg

from slidegate.slides.units import Rgb

JPEG_REDUCTIONS = (1, 2, 4, 8)

_START_OF_IMAGE = b"\xff\xd8"
_ADOBE_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"
_JPEG2000_START = b"\xff\x4f\xff\x51"


def jpeg_header(*, ycbcr: bool, tables: bytes | None = None) -> bytes:
    """Return the start of a JPEG stream that says what only its container knows.

    Aperio stores RGB without saying so in the stream, and a decoder would take it for YCbCr.
    A stream that does name its colours, in a JFIF or a later Adobe marker, overrules this one.
    """
    return _START_OF_IMAGE + _ADOBE_MARKER + bytes([ycbcr]) + (tables or b"")[2:-2]


def decode_jpeg(data: bytes, size: tuple[int, int], reduction: int, header: bytes = b"") -> Rgb:
    """Decode at most `size` pixels. Damage that libjpeg would paint over is an error."""
    if header:
        data = header + data[len(_START_OF_IMAGE) :]
    stored_height, stored_width, *_ = simplejpeg.decode_jpeg_header(data)
    _check_size(stored_width, stored_height, size)
    height, width = -(-stored_height // reduction), -(-stored_width // reduction)
    if reduction == 1:  # Asked for a tiny image's own size, the codec may still pick a scale.
        height = width = 0
    pixels: Rgb = simplejpeg.decode_jpeg(data, min_height=height, min_width=width, strict=True)
    return pixels


def decode_jpeg2000(data: bytes, size: tuple[int, int], *, ycbcr: bool) -> Rgb:
    """Decode in full: a wavelet's lower resolutions are too unlike an area average."""
    if not data.startswith(_JPEG2000_START) or len(data) < 48:
        raise ValueError("not a JPEG 2000 code stream")
    right, bottom, left, top = struct.unpack_from(">4I", data, 8)
    _check_size(right - left, bottom - top, size)
    pixels: Rgb = imagecodecs.jpeg2k_decode(data, numthreads=1)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
        raise ValueError("not 8-bit colour")
    # If the second component is subsampled, the codec has already converted to RGB.
    if ycbcr and data[46] == 1:
        return np.asarray(cv2.cvtColor(pixels[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB), np.uint8)
    return pixels


def over_white(pixels: Rgb) -> Rgb:
    """Drop a fourth, alpha channel. Merely cutting it off would leave unscanned parts black."""
    if pixels.shape[2] == 3:
        return pixels
    rgb = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB), np.uint8)
    for start in range(0, len(pixels), 1024):  # In bands: a whole picture may be a gigabyte.
        band, alpha = rgb[start : start + 1024], pixels[start : start + 1024, :, 3:]
        if alpha.min() < 255:
            band[:] = 255 - ((255 - band) * alpha.astype(np.uint16) + 127) // 255
    return rgb


def _check_size(width: int, height: int, size: tuple[int, int]) -> None:
    if width > size[0] or height > size[1]:
        raise ValueError(f"a stored tile claims to be {width:,} × {height:,} pixels")
