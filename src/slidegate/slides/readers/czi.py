"""Zeiss CZI files. OpenSlide reads some, but none in JPEG XR or with a Z or T axis of one plane."""

import math
import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import czifile
import imagecodecs
import numpy as np

from slidegate.slides.problems import (
    SlideProblem,
    not_brightfield,
    refuse_stack,
    truncated,
    unsupported,
)
from slidegate.slides.pyramid import Level, Pyramid, check_size
from slidegate.slides.readers.collage import extent, loose_pieces
from slidegate.slides.readers.metadata import microns, number, parse_xml
from slidegate.slides.readers.openslide_reader import open_with_openslide
from slidegate.slides.units import Box, Rgb

_COMPRESSIONS = _UNCOMPRESSED, _JPEG_XR, _ZSTD, _ZSTD_WITH_HEADER = 0, 4, 5, 6
_SAMPLE_TYPES = {"Bgr24": "u1", "Bgr48": "<u2"}


@dataclass(frozen=True)
class _Block:
    """A stored tile."""

    entry: Any
    """czifile's entry for it in the file's directory."""
    index: dict[str, int]
    """Where it starts along each dimension: X, Y, Z, T(ime), C(hannel), S(cene), M(osaic)."""
    stored_size: tuple[int, int]
    downsample: int


def open_czi(path: Path, resources: ExitStack) -> Pyramid:
    try:
        return _open(path, resources)
    except (czifile.SegmentNotFoundError, RuntimeError) as error:
        raise truncated() from error


def _open(path: Path, resources: ExitStack) -> Pyramid:
    file = resources.enter_context(path.open("rb"))
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        czi = resources.enter_context(czifile.CziFile(file, multifile=False))
        blocks = [_block(entry) for entry in czi.subblock_directory]
    if not blocks:
        raise truncated()

    def count(dimension: str) -> int:
        return len({block.index.get(dimension, 0) for block in blocks})

    kinds = {block.entry.pixel_type for block in blocks}
    if count("C") > 1 or not kinds <= set(_SAMPLE_TYPES):
        raise not_brightfield(f"The file holds {count('C')} channels of {', '.join(sorted(kinds))}")
    refuse_stack(count("Z") * count("T"))
    compressions = {block.entry.compression for block in blocks}
    if compressions - set(_COMPRESSIONS) or any(block.entry.file_part for block in blocks):
        raise unsupported("The CZI file has an unusual compression, or is one part of several")
    if _JPEG_XR not in compressions:
        with suppress(SlideProblem):
            return open_with_openslide(path, resources)
    return _pyramid(blocks, file.fileno(), czi.metadata() or "<none/>")


def _block(entry: Any) -> _Block:
    axes = {axis.dimension: axis for axis in entry.dimension_entries}
    longer = max(axes["X"], axes["Y"], key=lambda axis: axis.size)
    return _Block(
        entry,
        index={name: axis.start for name, axis in axes.items()},
        stored_size=(axes["X"].stored_size, axes["Y"].stored_size),
        downsample=round(longer.size / longer.stored_size),
    )


def _pyramid(blocks: Sequence[_Block], descriptor: int, description: str) -> Pyramid:
    """Scenes lie where they do on the glass, counted from the top left of them all."""
    metadata = parse_xml(description, "CZI metadata")
    bits = int(metadata.findtext("Metadata/Information/Image/ComponentBitCount") or 16)
    by_level: dict[int, list[_Block]] = defaultdict(list)
    for block in sorted(blocks, key=lambda block: block.index.get("M", 0)):
        by_level[block.downsample].append(block)
    origin = np.min([(block.index["X"], block.index["Y"]) for block in by_level[1]], axis=0)

    def places(downsample: int) -> np.ndarray:
        rows = np.array(
            [(b.index["X"], b.index["Y"], *b.stored_size) for b in by_level[downsample]]
        )
        return np.column_stack([(rows[:, :2] - origin) // downsample, rows[:, 2:]])

    def level(downsample: int) -> Level:
        level_blocks = by_level[downsample]
        segments = [block.entry.data_segment() for block in level_blocks]
        spans = [(segment.data_size, segment.data_offset) for segment in segments]
        if not all(0 <= size <= os.fstat(descriptor).st_size - start for size, start in spans):
            raise truncated()

        def decode(piece: int) -> Rgb:
            return _decode(level_blocks[piece], os.pread(descriptor, *spans[piece]), bits)

        return loose_pieces(places(downsample), decode, downsample)

    def scenes(downsample: int) -> set[int]:
        return {block.index.get("S", 0) for block in by_level[downsample]}

    check_size(size := extent(places(1)))
    # A small scene has fewer levels, and would be missing from the coarsest.
    levels = [level(n) for n in sorted(by_level) if n >= 1 and scenes(n) == scenes(1)]
    x, y = (
        microns(
            number(metadata.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value")), "m"
        )
        for axis in "XY"
    )
    mpp = (x, y or x) if x else None
    return Pyramid("direct", size, Box(0, 0, *size), levels, mpp, _objective(metadata))


def _objective(metadata: Element) -> float | None:
    used = metadata.find("Metadata/Information/Image/ObjectiveSettings/ObjectiveRef")
    for objective in metadata.iterfind("Metadata/Information/Instrument/Objectives/Objective"):
        if used is not None and objective.get("Id") == used.get("Id"):
            return number(objective.findtext("NominalMagnification"))
    return None


def _decode(block: _Block, data: bytes, bits: int) -> Rgb:
    shape, sample = (*block.stored_size[::-1], 3), _SAMPLE_TYPES[block.entry.pixel_type]
    if block.entry.compression == _JPEG_XR:  # Its stream names the order of the colours.
        pixels = imagecodecs.jpegxr_decode(data, out=np.empty(shape, sample))
    else:
        length = math.prod(shape) * np.dtype(sample).itemsize
        values = _decompressed(data, block.entry.compression, length)
        pixels = np.frombuffer(values, sample).reshape(shape)[..., ::-1]
    if pixels.itemsize > 1:
        pixels = np.minimum(pixels >> max(bits - 8, 0), 255)
    return np.asarray(pixels, np.uint8)


def _decompressed(data: bytes, compression: int, length: int) -> bytes:
    if compression == _UNCOMPRESSED:
        return data
    # The header gives its own length, and may say that all low bytes come before all high ones.
    header = data[: int.from_bytes(data[:1])] if compression == _ZSTD_WITH_HEADER else b""
    values = bytes(imagecodecs.zstd_decode(data[len(header) :], out=length))
    is_split = header == b"\3\1\1"
    return np.frombuffer(values, np.uint8).reshape(2, -1).T.tobytes() if is_split else values
