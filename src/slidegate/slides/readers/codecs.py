"""Decode one stored tile to RGB. None of these holds the GIL while it works."""

import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import cv2
import imagecodecs
import numpy as np
import simplejpeg

from slidegate.slides.readers import colours
from slidegate.slides.units import Rgb

JPEG_REDUCTIONS = (1, 2, 4, 8)
CODEC_ERRORS = (ValueError, RuntimeError)
"""What the codecs raise: simplejpeg and tifffile the first, all of imagecodecs the second."""

_START_OF_IMAGE = b"\xff\xd8"
_ADOBE_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"


@dataclass(frozen=True)
class Codec:
    """Decodes the tiles of one image."""

    decode: Callable[[bytes, int], Rgb]
    """From a tile's bytes and a reduction to its pixels."""
    reductions: tuple[int, ...] = (1,)
    mistagged: bool = False
    """Whether a reader that trusts the container's colour tag would go wrong."""


def jpeg_codec(size: tuple[int, int], sample: bytes, *, ycbcr: bool, tables: bytes = b"") -> Codec:
    """Return a decoder of JPEG tiles.

    `ycbcr` is what the container says. `sample` is a tile with much detail.
    """
    shared = tables[2:-2]

    def header(is_ycbcr: bool) -> bytes:
        # Aperio stores RGB without saying so in the stream, and libjpeg would take it for YCbCr.
        return _START_OF_IMAGE + _ADOBE_MARKER + bytes([is_ycbcr]) + shared

    usual = colours.jpeg_is_ycbcr(_START_OF_IMAGE + shared + sample[2:])
    if usual is None:
        usual = judged(lambda: decode_jpeg(sample, size, 1, header(False)), tagged=ycbcr)

    def decode(data: bytes, reduction: int) -> Rgb:
        stated = colours.jpeg_is_ycbcr(data)
        return decode_jpeg(data, size, reduction, header(usual if stated is None else stated))

    return Codec(decode, JPEG_REDUCTIONS, mistagged=usual != ycbcr)


def grey_jpeg_codec(size: tuple[int, int], tables: bytes) -> Codec:
    """Return a decoder of JPEG tiles that hold one colour channel. It gives (height, width, 1)."""
    header = _START_OF_IMAGE + tables[2:-2]
    return Codec(
        lambda data, reduction: decode_jpeg(data, size, reduction, header)[..., :1], JPEG_REDUCTIONS
    )


def jpeg2000_codec(size: tuple[int, int], sample: bytes, *, ycbcr: bool) -> Codec:
    """Return a decoder of JPEG 2000 tiles.

    `ycbcr` is what the container says. `sample` is a tile with much detail.
    """
    usual, boxes = None, b""
    with suppress(ValueError):
        boxes, stream = colours.split_jp2(sample)
        usual = colours.jpeg2000_is_ycbcr(boxes, stream)
    if usual is None:
        usual = judged(lambda: decode_jpeg2000(sample, size, ycbcr=False), tagged=ycbcr)
    return Codec(
        lambda data, _: decode_jpeg2000(data, size, ycbcr=usual),
        mistagged=usual != ycbcr or bool(boxes),
    )


def judged(components: Callable[[], Rgb | None], *, tagged: bool) -> bool:
    """Whether a sample's components are YCbCr. A damaged sample leaves it to the tag."""
    with suppress(*CODEC_ERRORS):
        if (pixels := components()) is not None:
            return colours.looks_like_ycbcr(pixels, tagged=tagged)
    return tagged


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
    """Decode in full: a wavelet's lower resolutions are too unlike an area average.

    `ycbcr` counts only if the stream does not name its colours.
    """
    boxes, stream = colours.split_jp2(data)
    right, bottom, left, top = struct.unpack_from(">4I", stream, 8)
    _check_size(right - left, bottom - top, size)
    pixels: Rgb = imagecodecs.jpeg2k_decode(stream, numthreads=1)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
        raise ValueError("not 8-bit colour")
    if colours.is_subsampled(stream):  # The codec has already converted these to RGB.
        return pixels
    stated = colours.jpeg2000_is_ycbcr(boxes, stream)
    return colours.ycbcr_to_rgb(pixels) if (ycbcr if stated is None else stated) else pixels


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
