"""Ventana BIF files with LEFT or DOWN joints, which OpenSlide refuses.

Each stored tile is a camera frame. A joint says how far two neighbouring frames overlap. The
coarser levels are made from the frames as stored, overlaps included.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np
from tifffile import TiffPage

from slidegate.slides.problems import unreadable
from slidegate.slides.pyramid import Level, Pyramid, ReadBox, check_size
from slidegate.slides.readers.collage import collage_reader, extent
from slidegate.slides.readers.metadata import number, parse_xml
from slidegate.slides.readers.tiff_pages import page_mosaic
from slidegate.slides.units import Box, Integers, Rgb

_XMP_TAG = 700


def has_newer_joints(pages: Sequence[TiffPage]) -> bool:
    """Return whether the file has LEFT or DOWN joints."""
    packets = (_xmp(page) for page in pages if page.description.startswith("level=0"))
    return any(re.search(rb"Direction=.(LEFT|DOWN)", packet) for packet in packets)


def scanner_settings(first: TiffPage) -> dict[str, float | None]:
    """Return the numbers that the scanner recorded, such as its pixel size, by name."""
    scan = next(_packet(first).iter("iScan"), None)
    return {} if scan is None else {key: number(value) for key, value in scan.items()}


def open_ventana(pages: Sequence[TiffPage]) -> Pyramid:
    stored = [page for page in pages if page.description.startswith("level=")]
    base, frame = stored[0], np.array([stored[0].tilewidth, stored[0].tilelength])
    cells, corners = _frames(base, frame)
    places = np.column_stack([corners, np.broadcast_to(frame, corners.shape)])
    check_size(size := extent(places))

    def reader(level: Level, band_height: int) -> ReadBox:
        read, sources = level.reader(band_height), (cells * frame // level.downsample).tolist()

        def read_part(number: int, box: Box) -> Rgb:
            x, y = sources[number]
            return read(box._replace(x=box.x + x, y=box.y + y))

        return collage_reader(places // level.downsample, read_part)

    levels = [
        replace(level, reader=partial(reader, level))
        for page in stored
        for level in page_mosaic(page).levels(round(_power(base) / _power(page)))
        if not (frame % level.downsample).any()
        # Tiles are cut from level 0, where no frame may move by part of a pixel.
        and (page is not base or not (corners % level.downsample).any())
    ]
    settings = scanner_settings(pages[0])
    mpp, power = settings.get("ScanRes"), settings.get("Magnification")
    return Pyramid("direct", size, Box(0, 0, *size), levels, (mpp, mpp) if mpp else None, power)


def _xmp(page: TiffPage) -> bytes:
    packet = page.tags.valueof(_XMP_TAG) or "<none/>"
    return (packet.encode() if isinstance(packet, str) else bytes(packet)).partition(b"\0")[0]


def _packet(page: TiffPage) -> Element:
    return parse_xml(_xmp(page), "Ventana metadata")


def _power(page: TiffPage) -> float:
    return float(page.description.partition("mag=")[2].split()[0])


def _frames(base: TiffPage, frame: Integers) -> tuple[Integers, Integers]:
    """Return each scanned frame's column and row in the file, and its x and y once stitched."""
    packet, cells, corners = _packet(base), [], []
    areas, origins = packet.findall(".//ImageInfo"), packet.findall(".//AoiOrigin/*")
    for area, origin in zip(areas, origins, strict=True):
        if area.get("AOIScanned") == "0":
            continue
        rows, columns = int(area.attrib["NumRows"]), int(area.attrib["NumCols"])
        if not 0 < rows * columns <= len(base.dataoffsets):
            raise unreadable("it lists other frames than it holds")
        start = np.array([int(origin.attrib[f"Origin{axis}"]) for axis in "XY"]) // frame
        area_cells = start + np.dstack(np.meshgrid(np.arange(columns), np.arange(rows)))
        left, above = _overlaps(area, rows, columns)
        shifts = np.dstack([left.cumsum(axis=1), above.cumsum(axis=0)]).round().astype(np.int64)
        cells.append(area_cells.reshape(-1, 2))
        corners.append((area_cells * frame - shifts).reshape(-1, 2))
    return np.vstack(cells), np.vstack(corners)


def _overlaps(area: Element, rows: int, columns: int) -> np.ndarray:
    """Return (2, rows, columns): how far each frame overlaps its left and its upper neighbour."""

    def cell(tile: str) -> tuple[int, int]:
        # Frames are numbered from 1 along a path that snakes up from the bottom left.
        turn, along = divmod(int(tile) - 1, columns)
        return rows - 1 - turn, columns - 1 - along if turn % 2 else along

    overlaps = np.full((2, rows, columns), np.nan)
    for joint in area.iter("TileJointInfo"):
        before, after = sorted(cell(joint.attrib[f"Tile{n}"]) for n in (1, 2))
        axis = int(joint.get("Direction") in ("UP", "DOWN"))
        if (after[0] - before[0], after[1] - before[1]) != (axis, 1 - axis) or before[0] < 0:
            raise unreadable("it joins frames that are not neighbours")
        if joint.get("FlagJoined") != "0" and joint.get("Confidence") != "0":
            overlaps[axis][after] = float(joint.attrib["Overlap" + "XY"[axis]])
    for along_axis in overlaps:  # On glass the scanner cannot measure an overlap.
        measured = ~np.isnan(along_axis)
        along_axis[~measured] = along_axis[measured].mean() if measured.any() else 0
    overlaps[0, :, 0] = overlaps[1, 0, :] = 0
    return overlaps
