"""OME-TIFF and plain TIFF, which OpenSlide refuses or reads without their levels and scale."""

from collections.abc import Sequence
from xml.etree import ElementTree

from tifffile import RESUNIT, TiffPage

from slidegate.slides.problems import not_brightfield, unreadable
from slidegate.slides.pyramid import Pyramid, whole_downsample
from slidegate.slides.tiff_pages import page_mosaic, page_size, sub_pages
from slidegate.slides.units import Box

_MICRONS_IN = {"nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_MICRONS_IN_TIFF_UNIT: dict[int, float] = {RESUNIT.INCH: 25_400, RESUNIT.CENTIMETER: 10_000}


def open_tiff(pages: Sequence[TiffPage]) -> Pyramid:
    """Read the largest image in the file; any others are labels and overviews."""
    base = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    size = page_size(base)
    levels = list(page_mosaic(base).levels(1))
    if (planes := sum(page_size(page) == size for page in pages)) > 1:
        raise not_brightfield(f"The file holds {planes} planes or images of the same size")
    for page in [*sub_pages(base), *(page for page in pages if page.is_reduced and page.is_tiled)]:
        if (downsample := whole_downsample(size, page_size(page)) or 1) > 1:
            levels += page_mosaic(page).levels(downsample)
    mpp = _ome_pixel_size(pages[0].description, size) if pages[0].is_ome else _resolution(base)
    return Pyramid("tifffile", size, Box(0, 0, *size), levels, mpp)


def _resolution(page: TiffPage) -> tuple[float, float] | None:
    microns = _MICRONS_IN_TIFF_UNIT.get(page.resolutionunit)
    if microns is None or "XResolution" not in page.tags or not all(page.resolution):
        return None
    return microns / page.resolution[0], microns / page.resolution[1]


def _ome_pixel_size(description: str, size: tuple[int, int]) -> tuple[float, float] | None:
    try:
        images = ElementTree.fromstring(description).findall("{*}Image/{*}Pixels")
    except ElementTree.ParseError as error:
        raise unreadable(f"its OME metadata is damaged ({error})") from error
    scales = {
        (int(image.attrib["SizeX"]), int(image.attrib["SizeY"])): (
            _microns(image, "X"),
            _microns(image, "Y") or _microns(image, "X"),
        )
        for image in images
    }
    x, y = scales.get(size, (0, 0))
    if not x:
        return None
    if (scenes := sum(abs(other / x - 1) < 0.1 for other, _ in scales.values())) > 1:
        raise not_brightfield(f"The file holds {scenes} separate scans")
    return x, y


def _microns(image: ElementTree.Element, axis: str) -> float:
    """Return 0 for a size that is missing or in an unknown unit, such as 'pixel'."""
    unit = image.get(f"PhysicalSize{axis}Unit", "µm")
    return float(image.get(f"PhysicalSize{axis}", 0)) * _MICRONS_IN.get(unit, 0)
