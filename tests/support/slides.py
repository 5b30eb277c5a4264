"""Drawn tissue, and slide files made from it."""

import struct
from functools import cache

import cv2
import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from pydicom import Dataset, FileMetaDataset, dcmread, encaps, uid

from slidegate.slides.grid import plan_tiles
from slidegate.slides.opening import open_slide
from slidegate.slides.problems import SlideProblem
from slidegate.slides.pyramid import cheapest, shrink
from slidegate.slides.reading import read_tiles
from slidegate.slides.units import Box
from slidegate.slides.writing import TILE, encode_tiles
from slidegate.study.tiles import Tiles

GLASS = (242, 241, 243)
HAEMATOXYLIN, EOSIN = (0.65, 0.70, 0.29), (0.1, 0.9, 0.35)


@cache
def _stain_amounts(width, height, mpp, seed):
    random = np.random.default_rng(seed)

    def texture(microns):
        shape = [int(length * mpp / microns) + 2 for length in (height, width)]
        noise = random.random(shape, np.float32)
        return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)

    return np.dstack([((texture(4) - 0.6) * 5).clip(0, 1.3), 0.2 + 0.5 * texture(6).clip(0)])


def tissue(width, height, mpp=0.5, *, seed=0, strength=1.0, stains=(HAEMATOXYLIN, EOSIN)):
    """Nuclei on eosin, different everywhere, so that a misplaced tile shows."""
    density = cv2.transform(_stain_amounts(width, height, mpp, seed), np.array(stains).T)
    return (np.exp(-strength * density) * np.float32(GLASS)).astype(np.uint8)


def glass(width, height, colour=GLASS):
    noise = np.random.default_rng(0).integers(-1, 2, (height, width, 1))
    return (np.array(colour) + noise).clip(0, 255).astype(np.uint8)


def read_all(path, *, override=None, direct=True, threads=1, **settings):
    """Return the plan, and the tiles and contexts that were read, each by its row in the plan."""
    with open_slide(path, override, direct=direct) as slide:
        plan = plan_tiles(slide, Tiles(**settings))
        groups = list(read_tiles(slide, plan, threads))
    tiles = {int(i): tile for g in groups for i, tile in zip(g.indices, g.tiles, strict=True)}
    return plan, tiles, {g.context_row: g.context for g in groups if g.context is not None}


def problem_of(path, override=0.5):
    with pytest.raises(SlideProblem) as caught:
        read_all(path, override=override)
    return f"{caught.value.status}: {caught.value}"


def level_pixels(path, downsample=1, override=None):
    """The whole of the cheapest level with this downsample."""
    with open_slide(path, override) as slide:
        level = cheapest(own for own in slide.pyramid.levels if own.downsample == downsample)
        return level.reader(0)(Box(0, 0, *slide.size).shrunk(downsample))


def reader_of(path, override=None):
    with open_slide(path, override) as slide:
        return slide.pyramid.reader_name


def cut(pixels, corner, side, size):
    """What a tile should show: the square averaged down, and white beyond the image."""
    x, y = corner
    part = pixels[y : y + side, x : x + side]
    square = np.full((side, side, 3), 255, np.uint8)
    square[: part.shape[0], : part.shape[1]] = part
    return cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA)


def error(found, expected):
    return np.abs(found.astype(np.float32) - expected).mean()


def worst_error(result, pixels):
    """The mean error, in grey levels, of the worst tile or context from `read_all`."""
    plan, tiles, contexts = result
    side, size, ratio = plan.tile_size_level0, plan.tiles.size, plan.tiles.context_ratio
    pairs = [(tile, plan.coords[row], side) for row, tile in tiles.items()]
    pairs += [(image, plan.context_coords[row], side * ratio) for row, image in contexts.items()]
    return max(error(image, cut(pixels, corner, n, size)) for image, corner, n in pairs)


def openslide_pixels(path):
    with openslide.OpenSlide(path) as slide:
        return np.asarray(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB"))


def spoil_tile(path, number, page=0):
    """Zero the second half of a stored tile. libjpeg only warns of this, and carries on."""
    with tifffile.TiffFile(path) as tiff:
        start = tiff.pages[page].dataoffsets[number]
        length = tiff.pages[page].databytecounts[number]
    with path.open("r+b") as file:
        file.seek(start + length // 2)
        file.write(b"\xff\xd9".ljust(length - length // 2, b"\0"))


def set_tags(path, **values):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in values.items():
            tiff.pages[0].tags[name].overwrite(value)


def unmarked_rgb_jpeg(tile):
    """RGB as Aperio stores it: nothing in the stream says that it is not YCbCr."""
    data = bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(tile), 90, outcolorspace="rgb"))
    adobe = data.index(b"\xff\xee")
    data = bytearray(data[:adobe] + data[adobe + 16 :])
    frame, scan = data.index(b"\xff\xc0"), data.index(b"\xff\xda")
    data[frame + 10 : frame + 19 : 3] = data[scan + 5 : scan + 11 : 2] = b"\0\1\2"
    return bytes(data)


def subsampled_jpeg2000(tile):
    """YCbCr 4:2:2 as Aperio stores it. No encoder here can, so grey streams are joined."""
    luma, red, blue = cv2.split(cv2.cvtColor(tile, cv2.COLOR_RGB2YCrCb))
    streams = [
        bytes(imagecodecs.jpeg2k_encode(plane.copy(), codecformat="j2k", resolutions=3))
        for plane in (luma, blue[:, ::2], red[:, ::2])
    ]
    first = streams[0]
    components = b"\0\3" + b"\7\1\1" + b"\7\2\1" * 2
    settings = bytearray(first[45 : first.index(b"\xff\x90")])
    settings[5] = 4  # Packets come component by component.
    packets = b"".join(stream[stream.index(b"\xff\x93") + 2 : -2] for stream in streams)
    part = struct.pack(">HHHIBBH", 0xFF90, 10, 0, 14 + len(packets), 0, 1, 0xFF93)
    return (
        first[:4] + b"\0\x2f" + first[6:40] + components + settings + part + packets + b"\xff\xd9"
    )


def write_dicom(folder, pixels, mpp, *, series=1, coding="jpeg"):
    """Write a series of two levels, and return its files."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for factor in (1, 4):
        level = shrink(pixels, factor)
        frames = list(encode_tiles(level, coding))
        data = Dataset()
        data.file_meta = FileMetaDataset()
        data.file_meta.TransferSyntaxUID = (
            uid.JPEG2000 if "2000" in coding else uid.JPEGBaseline8Bit
        )
        data.SOPClassUID = uid.VLWholeSlideMicroscopyImageStorage
        data.SeriesInstanceUID, data.SOPInstanceUID = f"1.2.{series}", f"1.2.{series}.{factor}"
        data.ImageType = ["DERIVED", "PRIMARY", "VOLUME", "NONE" if factor == 1 else "RESAMPLED"]
        data.DimensionOrganizationType = "TILED_FULL"
        data.TotalPixelMatrixRows, data.TotalPixelMatrixColumns = level.shape[:2]
        data.Rows = data.Columns = TILE
        data.NumberOfFrames, data.SamplesPerPixel, data.PlanarConfiguration = len(frames), 3, 0
        data.BitsAllocated, data.BitsStored, data.HighBit, data.PixelRepresentation = 8, 8, 7, 0
        colours = {"jpeg": "YBR_FULL_422", "jpeg_rgb": "RGB", "jpeg2000": "YBR_ICT"}
        data.PhotometricInterpretation = colours[coding]
        measures, shared = Dataset(), Dataset()
        measures.PixelSpacing = [f"{mpp * factor / 1000:.8f}"] * 2
        shared.PixelMeasuresSequence = [measures]
        data.SharedFunctionalGroupsSequence = [shared]
        data.PixelData = encaps.encapsulate(frames)
        paths.append(folder / f"{series}-{factor}.dcm")
        data.save_as(paths[-1], enforce_file_format=True)
    return paths


def edit_dicom(path, frames=None, syntax=None, **values):
    """Set attributes, or delete those given as None."""
    data = dcmread(path)
    if frames is not None:
        data.PixelData, data.NumberOfFrames = encaps.encapsulate(frames), len(frames)
    if syntax:
        data.file_meta.TransferSyntaxUID = syntax
    for name, value in values.items():
        delattr(data, name) if value is None else setattr(data, name, value)
    data["PixelData"].is_undefined_length = data.file_meta.TransferSyntaxUID.is_compressed
    data.save_as(path)
    return path


def stored_tiles(pixels, side=TILE):
    """Row by row. The image's sides must be multiples of `side`."""
    rows = np.split(pixels, len(pixels) // side)
    return [tile.copy() for row in rows for tile in np.split(row, row.shape[1] // side, axis=1)]


def write_leica(path, pixels, mpp, offset):
    """Write an SCN file, whose scan lies at `offset` on an otherwise transparent slide."""
    height, width = pixels.shape[:2]
    x, y, across, down = (round(length * mpp * 1000) for length in (*offset, width, height))
    description = f"""<?xml version="1.0"?>
    <scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
      <collection sizeX="{x + 2 * across}" sizeY="{y + 2 * down}"><image>
        <creationDate>2020-01-01</creationDate><device model="Leica" version="1"/>
        <pixels><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
        <view sizeX="{across}" sizeY="{down}" offsetX="{x}" offsetY="{y}"/>
        <scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>
        <illuminationSettings>
          <illuminationSource>brightfield</illuminationSource>
        </illuminationSettings></scanSettings>
      </image></collection>
    </scn>"""
    scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter"}
    tifffile.imwrite(path, pixels, tile=(256, 256), description=description, metadata=None, **scale)
