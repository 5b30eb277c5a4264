"""Plain JPEG and PNG files, which are stored in one piece."""

from pathlib import Path

import imagecodecs
from PIL import JpegImagePlugin, PngImagePlugin

from slidegate.slides.problems import not_brightfield, truncated
from slidegate.slides.pyramid import Pyramid, check_size
from slidegate.slides.readers import codecs
from slidegate.slides.readers.mosaic import Mosaic, check_fits_in_memory
from slidegate.slides.units import Box, Rgb

# Pillow's plugins parse the headers, because `Image.open` refuses large pictures. The resolution
# in these headers is a printer's, so it is ignored.


def open_jpeg(path: Path) -> Pyramid:
    with JpegImagePlugin.JpegImageFile(path) as picture:
        size, mode, progressive = picture.size, picture.mode, "progressive" in picture.info
    # A progressive file's coefficients, two bytes each, are held beside its pixels.
    _check(size, mode, {"RGB"}, bytes_per_pixel=9 if progressive else 3)

    def decode(number: int, reduction: int) -> Rgb:
        return codecs.decode_jpeg(path.read_bytes(), size, reduction)

    return _pyramid("jpeg", Mosaic(size, size, decode, codecs.JPEG_REDUCTIONS))


def open_png(path: Path) -> Pyramid:
    with PngImagePlugin.PngImageFile(path) as picture:
        size, mode, transparent = picture.size, picture.mode, picture.has_transparency_data
        if not picture.tile:
            raise truncated()
        if "16" in str(picture.tile[0].args):
            mode = "16-bit"
    # The compressed bytes are held too, and so is a copy without the alpha channel.
    _check(size, mode, {"RGB", "RGBA", "P"}, bytes_per_pixel=7 if transparent else 4)

    def decode(number: int, reduction: int) -> Rgb:
        return codecs.over_white(imagecodecs.png_decode(path.read_bytes()))

    return _pyramid("png", Mosaic(size, size, decode))


def _check(size: tuple[int, int], mode: str, modes: set[str], bytes_per_pixel: int) -> None:
    check_size(size)
    check_fits_in_memory(*size, bytes_per_pixel)
    if mode not in modes:
        raise not_brightfield(f"The image is not 8-bit RGB: its mode is {mode}")


def _pyramid(reader_name: str, mosaic: Mosaic) -> Pyramid:
    return Pyramid(reader_name, mosaic.size, Box(0, 0, *mosaic.size), list(mosaic.levels(1)))
