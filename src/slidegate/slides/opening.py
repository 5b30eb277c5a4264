"""Open a slide with the reader that suits it."""

import math
import struct
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import openslide
from tifffile import TiffFile, TiffPage

from slidegate.slides.formats import (
    DICOM_SUFFIXES,
    check_supported,
    slide_files,
    slide_suffix,
    starts_like_dicom,
)
from slidegate.slides.problems import SlideProblem, refuse_stack, unreadable
from slidegate.slides.pyramid import Pyramid
from slidegate.slides.readers import ventana
from slidegate.slides.readers.direct import with_direct_levels
from slidegate.slides.readers.metadata import parse_xml
from slidegate.slides.readers.openslide_reader import open_with_openslide
from slidegate.slides.readers.picture_reader import open_jpeg, open_png
from slidegate.slides.readers.tiff_pages import checked_pages, page_mosaic
from slidegate.slides.readers.tiff_reader import open_tiff
from slidegate.slides.scale import pixel_size
from slidegate.slides.units import MicronsPerPixel

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SCANNERS = frozenset({"ndpi", "scn", "bif", "philips"})
# What the parsers of headers raise when a field holds nonsense. Pillow's is SyntaxError.
_HEADER_ERRORS = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
    *(SyntaxError, EOFError, struct.error),
)


@dataclass
class Slide:
    """An open slide and its pixel size. Close it, or use it in a `with` block."""

    path: Path
    pyramid: Pyramid
    mpp: MicronsPerPixel
    mpp_source: str
    _resources: ExitStack
    closed: bool = False

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of level 0."""
        return self.pyramid.size

    def check_open(self) -> None:
        """Raise if the slide is closed: its file descriptor may by now be another slide's."""
        if self.closed:
            raise ValueError(f"{self.path} is closed")

    def close(self) -> None:
        self.closed = True
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open_slide(path: Path, mpp: float | None = None, *, direct: bool = True) -> Slide:
    """Open a file or a DICOM folder. `mpp` overrides the pixel size that the file states.

    With `direct=False`, OpenSlide decodes whatever it can. That is the slow reference, and it may
    go by a colour tag that is wrong.
    """
    with ExitStack() as resources:
        try:
            pyramid = _open_pyramid(path, resources, direct)
        except OSError as error:
            raise unreadable(error) from error
        except _HEADER_ERRORS as error:
            raise unreadable(f"its header is truncated or damaged ({error})") from error
        return Slide(path, pyramid, *pixel_size(pyramid, mpp), resources.pop_all())


def _open_pyramid(path: Path, resources: ExitStack, direct: bool) -> Pyramid:
    files = slide_files(path)
    for part in files:
        check_supported(part)
    if path.is_dir() or slide_suffix(path) in DICOM_SUFFIXES or starts_like_dicom(path):
        from slidegate.slides.readers.dicom import open_dicom  # pydicom is slow to import.

        pyramid = open_dicom(files, resources)
        return pyramid if direct else _decoded_by_openslide(pyramid, files[0], resources)
    with path.open("rb") as file:
        start = file.read(16)
    if not start:
        raise unreadable("the file is empty")
    if slide_suffix(path) != ".mrxs":  # That one is itself a JPEG: a preview of the slide.
        if start.startswith(b"\xff\xd8"):
            return open_jpeg(path)
        if start.startswith(b"\x89PNG"):
            return open_png(path)
    if start.startswith(b"ZISRAWFILE"):
        from slidegate.slides.readers.czi import open_czi  # czifile is slow to import.

        return open_czi(path, resources)
    if start.startswith(_TIFF_STARTS):
        return _open_tiff(path, resources, direct)
    return open_with_openslide(path, resources)


def _open_tiff(path: Path, resources: ExitStack, direct: bool) -> Pyramid:
    vendor = openslide.OpenSlide.detect_format(path)
    tiff = resources.enter_context(TiffFile(path))
    if vendor not in (None, "aperio", "generic-tiff"):
        return _open_scanner_tiff(path, vendor, tiff, resources)
    pages = checked_pages(tiff)
    refuse_stack(max(page.imagedepth for page in pages))
    first = pages[0]
    if vendor == "aperio" and not first.is_ome:
        return _open_aperio(path, pages, resources, direct)
    # Read as a plain image, it might yield a thumbnail, or tiles that overlap.
    if vendor is None and first.flags & _SCANNERS:
        raise unreadable("it is a scanner's file, but OpenSlide does not recognise its layout")
    pyramid = open_tiff(pages)
    if direct or first.is_ome or first.samplesperpixel == 1:
        return pyramid
    return _decoded_by_openslide(pyramid, path, resources)


def _open_aperio(path: Path, pages: list[TiffPage], resources: ExitStack, direct: bool) -> Pyramid:
    refuse_stack(_pages_of_the_largest_size(pages))
    tiled, mosaics = [page for page in pages if page.is_tiled], []
    with suppress(SlideProblem):
        mosaics = [page_mosaic(page) for page in tiled]
    if any(mosaic.mistagged for mosaic in mosaics):
        return open_tiff(pages)
    reference = open_with_openslide(path, resources)
    # An empty tile spoils those above it in an Aperio pyramid, which OpenSlide repairs.
    if direct and not any(0 in page.databytecounts for page in tiled):
        return with_direct_levels(reference, mosaics)
    return reference


def _open_scanner_tiff(path: Path, vendor: str, tiff: TiffFile, resources: ExitStack) -> Pyramid:
    """Open a scanner's TIFF, refusing a stack, of which OpenSlide would silently read one plane."""
    pages = [page.aspage() for page in tiff.pages]
    refuse_stack(max(page.imagedepth for page in pages))
    if vendor == "leica":  # Its scenes may be of one size.
        for image in parse_xml(pages[0].description, "Leica metadata").iterfind(".//{*}pixels"):
            refuse_stack(len({level.get("z", "0") for level in image.iterfind("{*}dimension")}))
    else:
        refuse_stack(_pages_of_the_largest_size(pages))
    if vendor == "ventana":
        refuse_stack(int(ventana.scanner_settings(pages[0]).get("Z-layers") or 1))
        if ventana.has_newer_joints(pages):
            return ventana.open_ventana(checked_pages(tiff))
    return open_with_openslide(path, resources)


def _pages_of_the_largest_size(pages: list[TiffPage]) -> int:
    shapes = [page.shape for page in pages]
    return shapes.count(max(shapes, key=math.prod))


def _decoded_by_openslide(pyramid: Pyramid, path: Path, resources: ExitStack) -> Pyramid:
    with suppress(SlideProblem):
        if (reference := open_with_openslide(path, resources)).size == pyramid.size:
            return replace(pyramid, reader_name=reference.reader_name, levels=reference.levels)
    return pyramid
