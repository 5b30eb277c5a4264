"""OME-TIFF, plain TIFF, and what ImageJ, Aperio's software and Akoya's scanners make of it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from tifffile import PHOTOMETRIC, RESUNIT, TiffPage

from slidegate.slides.problems import not_brightfield, refuse_stack, unreadable
from slidegate.slides.pyramid import Level, Pyramid, whole_downsample
from slidegate.slides.readers.channels import Channel, refuse_dark_field, rgb_order
from slidegate.slides.readers.metadata import microns, number
from slidegate.slides.readers.ome import ome_images
from slidegate.slides.readers.scenes import StoredImage, pyramid_of
from slidegate.slides.readers.tiff_pages import page_mosaic, page_size, sub_pages

_TIFF_UNITS: dict[int, str] = {
    RESUNIT.INCH: "inch",
    RESUNIT.CENTIMETER: "cm",
    RESUNIT.MILLIMETER: "mm",
    RESUNIT.MICROMETER: "µm",
}


def open_tiff(pages: Sequence[TiffPage]) -> Pyramid:
    """Read every scene in the file, with its levels."""
    first = pages[0]
    if first.is_ome:
        images = _ome_images(pages)
    elif first.is_svs:
        images = _aperio_images(pages)
    elif first.is_qpi:
        images = _akoya_images(pages)
    elif first.is_imagej:
        images = _imagej_images(pages)
    else:
        images = _plain_images(pages)
    pyramid = pyramid_of(images)
    if _largest(pages).photometric == PHOTOMETRIC.MINISBLACK:
        refuse_dark_field(pyramid)
    return pyramid


def _image(pages: Sequence[TiffPage], channels: Sequence[Channel] = ()) -> StoredImage:
    """The image in one page, or in a page for each channel."""
    size = page_size(pages[0])

    @cache
    def levels(downsample: int) -> list[Level]:
        by_colour = [pages[n] for n in rgb_order(channels)] if len(pages) == 3 else pages
        found = list(page_mosaic(*by_colour).levels(downsample))
        for copies in zip(*map(sub_pages, by_colour), strict=False):
            if (factor := whole_downsample(size, page_size(copies[0])) or 1) > 1:
                found += page_mosaic(*copies).levels(downsample * factor)
        return found

    unit = _TIFF_UNITS.get(pages[0].resolutionunit, "")
    return StoredImage(
        size,
        levels,
        mpp=_resolution(pages[0], unit, unit),
        name=pages[0].description[:100].strip(),
        is_reduced=pages[0].is_reduced or pages[0].is_mask,
    )


def _resolution(page: TiffPage, x_unit: str, y_unit: str) -> tuple[float, float] | None:
    if "XResolution" not in page.tags or not all(page.resolution):
        return None
    x, y = microns(1 / page.resolution[0], x_unit), microns(1 / page.resolution[1], y_unit)
    return (x, y) if x and y else None


def _plain_images(pages: Sequence[TiffPage]) -> list[StoredImage]:
    """Beside a scan in tiles, a page in strips is a label or an overview, whatever its tags say."""
    in_tiles = _largest(pages).is_tiled
    return [
        replace(_image([page]), is_reduced=True)
        if in_tiles and not page.is_tiled
        else _image([page])
        for page in pages
    ]


def _largest(pages: Sequence[TiffPage]) -> TiffPage:
    return max(pages, key=lambda page: page.imagewidth * page.imagelength)


def _ome_images(pages: Sequence[TiffPage]) -> list[StoredImage]:
    images: list[StoredImage] = []
    unclaimed = dict(enumerate(pages))
    for stated in ome_images(pages[0].description, len(pages)):
        # Whatever changed the pixels and kept the description has made it untrue.
        image_pages = [
            unclaimed.pop(n)
            for n in stated.pages
            if n in unclaimed and page_size(pages[n]) == stated.size
        ]
        if not image_pages:
            continue
        refuse_stack(max(stated.planes, sum(page.samplesperpixel > 1 for page in image_pages)))
        image = _image(image_pages, stated.channels)
        images.append(
            replace(
                image,
                mpp=stated.mpp or image.mpp,
                objective=stated.objective,
                name=stated.name,
                position=stated.position,
            )
        )
    if not images:
        return _plain_images(pages)
    sizes = {image.size for image in images}
    refuse_stack(1 + sum(page_size(page) in sizes for page in unclaimed.values()))
    return images + [_image([page]) for page in unclaimed.values() if page.samplesperpixel > 1]


def _aperio_images(pages: Sequence[TiffPage]) -> list[StoredImage]:
    """The scan comes first. Later pages in strips are its thumbnail, label and macro picture."""
    header, *pairs = pages[0].description.split("|")
    fields = {key.strip(): number(value) for key, _, value in (p.partition("=") for p in pairs)}
    # A thumbnail repeats the pixel size of the scan that it was made from.
    made_as = header.partition(";")[0]
    if not pages[0].is_tiled and (
        re.search(r"->|\n(label|macro) ", made_as) or any(page.is_tiled for page in pages)
    ):
        raise unreadable("it starts with a thumbnail or a label, where Aperio's scan should be")
    mpp, scan = fields.get("MPP"), _image(pages[:1])
    scan = replace(scan, mpp=(mpp, mpp) if mpp else scan.mpp, objective=fields.get("AppMag"))
    levels = [_image([page]) for page in pages[1:] if page.is_tiled or page.shape == pages[0].shape]
    return [replace(image, name="", is_reduced=image is not scan) for image in (scan, *levels)]


def _akoya_images(pages: Sequence[TiffPage]) -> list[StoredImage]:
    def stated(page: TiffPage, name: str) -> str:
        found = re.search(f"<{name}>([^<]*)<", page.description)
        return found[1] if found else ""

    first = pages[0]
    if first.samplesperpixel == 1:
        raise not_brightfield("The QPTIFF file holds a channel for each dye, as fluorescence does")
    scan, *others = (replace(_image([page]), name=stated(page, "ImageType")) for page in pages)
    mpp = number(stated(first, "PixelSizeMicrons"))
    power = number(stated(first, "Objective").lower().removesuffix("x"))
    scan = replace(scan, mpp=scan.mpp if scan.scan_mpp or not mpp else (mpp, mpp), objective=power)
    return [scan, *(replace(image, is_reduced=True) for image in others)]


def _imagej_images(pages: Sequence[TiffPage]) -> list[StoredImage]:
    stated = pages[0].parent.imagej_metadata or {}
    # A large stack has one page, and only the description tells of the planes behind it.
    channel_count = int(stated.get("channels", 1))
    planes = int(stated.get("slices", 1)) * int(stated.get("frames", 1))
    is_rgb = pages[0].samplesperpixel > 1
    refuse_stack(max(planes, int(stated.get("images", 1)) // channel_count))
    step = 1 if is_rgb else channel_count
    channels = [Channel(colour=tuple(table[:, -1].tolist())) for table in stated.get("LUTs", [])]
    images = [_image(pages[start : start + step], channels) for start in range(0, len(pages), step)]
    unit = str(stated.get("unit", ""))
    if mpp := _resolution(pages[0], unit, str(stated.get("yunit", unit))):
        images[0] = replace(images[0], mpp=mpp)
    return images
