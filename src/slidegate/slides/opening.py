"""Open a slide with the reader that suits it."""

import struct
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import openslide
import tifffile

from slidegate.slides.direct import with_direct_levels
from slidegate.slides.formats import slide_files, slide_suffix
from slidegate.slides.openslide_reader import open_with_openslide
from slidegate.slides.picture_reader import open_jpeg, open_png
from slidegate.slides.problems import SlideProblem, unreadable
from slidegate.slides.pyramid import Pyramid
from slidegate.slides.scale import pixel_size
from slidegate.slides.tiff_pages import checked_pages, page_mosaic
from slidegate.slides.tiff_reader import open_tiff
from slidegate.slides.units import MicronsPerPixel

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SCANNERS = frozenset({"svs", "ndpi", "scn", "bif", "philips"})
# What the parsers of headers raise when a field holds nonsense. Pillow's is SyntaxError.
_HEADER_ERRORS = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
    *(SyntaxError, EOFError, struct.error),
)


@dataclass
class Slide:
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
        """A closed file's descriptor may by now be another slide's."""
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

    With `direct=False`, OpenSlide decodes whatever it can: the slow reference.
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
    if path.is_dir() or slide_suffix(path) == ".dcm":
        return _open_dicom(slide_files(path), resources, direct)
    with path.open("rb") as file:
        start = file.read(4)
    if not start:
        raise unreadable("the file is empty")
    if slide_suffix(path) != ".mrxs":  # That one is itself a JPEG: a preview of the slide.
        if start.startswith(b"\xff\xd8"):
            return open_jpeg(path)
        if start == b"\x89PNG":
            return open_png(path)
    vendor = openslide.OpenSlide.detect_format(path)
    if start in _TIFF_STARTS and vendor in (None, "aperio", "generic-tiff"):
        return _open_tiff(path, vendor, resources, direct)
    return open_with_openslide(path, resources)


def _open_tiff(path: Path, vendor: str | None, resources: ExitStack, direct: bool) -> Pyramid:
    pages = checked_pages(resources.enter_context(tifffile.TiffFile(path)))
    first = pages[0]
    # OpenSlide sees neither levels below a page, nor that there are several planes.
    stack = sum(page.shape == first.shape for page in pages) > 1
    if first.is_ome or (vendor == "generic-tiff" and (first.subifds or stack)):
        return open_tiff(pages)
    if vendor is None:
        # Read as a plain image, it might yield a thumbnail, or tiles that overlap.
        if first.flags & _SCANNERS:
            raise unreadable("it is a scanner's file, but OpenSlide does not recognise its layout")
        return open_tiff(pages)
    if vendor == "generic-tiff":
        page_mosaic(first)  # Refuses grey and 16-bit images, which OpenSlide would convert.
    try:
        reference = open_with_openslide(path, resources)
    except SlideProblem:
        if vendor == "aperio":
            raise
        return open_tiff(pages)  # It knows more codecs.
    tiled = [page for page in pages if page.is_tiled]
    # An empty tile spoils those above it in an Aperio pyramid, which OpenSlide repairs.
    if direct and not (vendor == "aperio" and any(0 in page.databytecounts for page in tiled)):
        with suppress(SlideProblem):
            return with_direct_levels(reference, [page_mosaic(page) for page in tiled])
    return reference


def _open_dicom(files: list[Path], resources: ExitStack, direct: bool) -> Pyramid:
    from slidegate.slides import dicom  # pydicom is slow to import.

    series = {file: dicom.series_of(file) for file in files}
    # OpenSlide would skip such a file, and take a coarser level for level 0.
    if broken := [file for file in files if series[file] is None]:
        raise unreadable(f"{broken[0].name} is missing, truncated or not DICOM")
    if (count := len(set(series.values()))) != 1:
        raise SlideProblem(
            "unreadable",
            f"The folder holds {count} DICOM series. Give one file, or a folder of one series.",
        )
    reference = open_with_openslide(files[0], resources)
    mosaics = dicom.dicom_mosaics(files, resources)
    return with_direct_levels(reference, mosaics) if direct else reference
