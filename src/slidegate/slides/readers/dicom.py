"""DICOM slides: a series of files, each a level, part of a level, or a picture of the glass."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from pydicom import Dataset, dcmread

from slidegate.slides.problems import SlideProblem, not_brightfield, refuse_stack, unreadable
from slidegate.slides.pyramid import Level, Pyramid, check_size
from slidegate.slides.readers.collage import loose_pieces
from slidegate.slides.readers.dicom_frames import Frames
from slidegate.slides.readers.dicom_series import HEADER_ERRORS, series_of
from slidegate.slides.readers.metadata import microns, number
from slidegate.slides.readers.mosaic import Mosaic
from slidegate.slides.readers.scenes import SURELY_A_SCAN_MPP, StoredImage, pyramid_of
from slidegate.slides.units import Integers, Rgb

_PER_FRAME = "PerFrameFunctionalGroupsSequence"
# Column and Row Position In Total Image Pixel Matrix, as the tags are stored. Both count from 1.
_COLUMN, _ROW = b"\x48\x00\x1e\x02", b"\x48\x00\x1f\x02"


@dataclass(frozen=True)
class _Instance:
    header: Dataset
    file: BinaryIO
    header_bytes: int

    @classmethod
    def read(cls, file: BinaryIO) -> Self:
        return cls(dcmread(file, stop_before_pixels=True), file, file.tell())

    def every(self, tag: bytes) -> list[int]:
        """Each value of a signed 32-bit attribute. pydicom takes seconds to walk all frames."""
        element = re.escape(tag) + rb"(?:SL\x04\x00|\x04\x00\x00\x00)(....)"
        values = re.findall(element, os.pread(self.file.fileno(), self.header_bytes, 0), re.DOTALL)
        return [int.from_bytes(value, "little", signed=True) for value in values]

    @property
    def kind(self) -> str:
        """VOLUME for the scan; LABEL, OVERVIEW or THUMBNAIL; '' if it does not say."""
        return "".join(list(self.header.get("ImageType") or ())[2:3])


def open_dicom(files: Sequence[Path], resources: ExitStack) -> Pyramid:
    """Read the files of one series."""
    series = {file: series_of(file) for file in files}
    # Without such a file, a coarser level might be taken for level 0.
    if broken := [file for file in files if series[file] is None]:
        raise unreadable(f"{broken[0].name} is missing, truncated or not DICOM")
    if (count := len(set(series.values()))) != 1:
        raise SlideProblem(
            "unreadable",
            f"The folder holds {count} DICOM series. Give one file, or a folder of one series.",
        )
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            opened = [resources.enter_context(path.open("rb")) for path in files]
            instances = [_Instance.read(file) for file in opened]
            images = [_image(parts) for parts in _by_image(_scans(instances))]
            return pyramid_of(_coarser_as_reduced(images))
        except HEADER_ERRORS as error:
            raise unreadable(f"its header is truncated or damaged ({error})") from error


def _scans(instances: Sequence[_Instance]) -> list[_Instance]:
    scans = [instance for instance in instances if instance.kind == "VOLUME"] or [
        # Bio-Formats calls a scan without coarser levels an overview.
        instance
        for instance in instances
        if instance.kind == "OVERVIEW"
        and (_pixel_size(instance.header) or (np.inf,))[0] < SURELY_A_SCAN_MPP
    ]
    if not scans:
        raise unreadable("no file of its DICOM series says that it holds a scan (type VOLUME)")
    return scans


def _coarser_as_reduced(images: Sequence[StoredImage]) -> list[StoredImage]:
    """Some scanners pad each level to whole frames, so that only its pixel size gives it away."""
    finest = min((image.mpp[0] for image in images if image.mpp), default=np.inf)
    return [
        image if image.mpp and image.mpp[0] < 1.2 * finest else replace(image, is_reduced=True)
        for image in images
    ]


def _by_image(instances: Sequence[_Instance]) -> Iterator[list[_Instance]]:
    """Join the parts of a concatenation, which is a level too large for one file."""
    images: dict[str, dict[int, _Instance]] = {}
    for instance in instances:  # A copy of a file has the same keys.
        image = instance.header.get("ConcatenationUID") or instance.header.SOPInstanceUID
        images.setdefault(image, {})[int(instance.header.get("InConcatenationNumber") or 1)] = (
            instance
        )
    for parts in images.values():
        total = max(
            *parts, *(p.header.get("InConcatenationTotalNumber") or 1 for p in parts.values())
        )
        if len(parts) != total:
            raise unreadable(f"one of its levels has {len(parts)} of its {total} files")
        yield [parts[number] for number in sorted(parts)]


def _image(parts: Sequence[_Instance]) -> StoredImage:
    header = parts[0].header
    size = (int(header.TotalPixelMatrixColumns), int(header.TotalPixelMatrixRows))
    check_size(size)
    stored = [Frames(part.header, part.file) for part in parts]
    if (paths := int(header.get("NumberOfOpticalPaths") or 1)) > 1:
        raise not_brightfield(f"The file holds {paths} optical paths")
    refuse_stack(int(header.get("TotalPixelMatrixFocalPlanes") or 1))
    frames = [
        (file_frames, number) for file_frames in stored for number in range(file_frames.count)
    ]
    piece, corners = stored[0].size, _corners(parts, size, len(frames))

    def decode(number: int, reduction: int = 1) -> Rgb:
        file_frames, index = frames[number]
        return file_frames.decode(index, reduction)

    @cache
    def levels(downsample: int) -> list[Level]:
        if (corners % piece).any():
            places = np.column_stack([corners, np.broadcast_to(piece, corners.shape)])
            return [loose_pieces(places, decode, downsample)]
        columns = -(-size[0] // piece[0])
        inside = np.flatnonzero(((corners >= 0) & (corners < size)).all(axis=1))
        cells = corners[inside] // piece @ (1, columns)
        frame_in = dict(zip(cells.tolist(), inside.tolist(), strict=True))

        def decode_cell(cell: int, reduction: int) -> Rgb | None:
            return decode(frame_in[cell], reduction) if cell in frame_in else None

        return list(Mosaic(size, piece, decode_cell, stored[0].codec.reductions).levels(downsample))

    origin = _first(header, "TotalPixelMatrixOriginSequence")
    x, y = (number(origin.get(f"{axis}OffsetInSlideCoordinateSystem")) or 0 for axis in "XY")
    power = number(_first(header, "OpticalPathSequence").get("ObjectiveLensPower"))
    return StoredImage(size, levels, _pixel_size(header), power, position=(x, y))


def _corners(parts: Sequence[_Instance], size: tuple[int, int], count: int) -> Integers:
    """Return the x and y of each frame: as listed, or else row by row."""
    header = parts[0].header
    if header.get("DimensionOrganizationType") != "TILED_FULL" and _PER_FRAME in header:
        xs, ys = ([n for part in parts for n in part.every(tag)] for tag in (_COLUMN, _ROW))
        if len(xs) == len(ys) == count:
            refuse_stack(max(Counter(zip(xs, ys, strict=True)).values()))
            return np.asarray(np.column_stack([xs, ys]) - 1, np.int64)
        if xs or header.get("DimensionOrganizationType") == "TILED_SPARSE":
            raise unreadable("it does not say where each of its frames lies")
    piece = np.array([header.Columns, header.Rows])
    columns, rows = (-(-length // int(side)) for length, side in zip(size, piece, strict=True))
    if count % (columns * rows):
        raise unreadable(
            f"it claims {size[0]:,} × {size[1]:,} pixels, which {count:,} frames do not make"
        )
    refuse_stack(count // (columns * rows))
    row, column = np.divmod(np.arange(count), columns)
    return np.asarray(np.column_stack([column, row]) * piece, np.int64)


def _pixel_size(header: Dataset) -> tuple[float, float] | None:
    """Look where the standard puts it, then wherever else writers do."""

    def spacings() -> Iterator[Any]:
        for groups in ("SharedFunctionalGroupsSequence", _PER_FRAME):
            yield _first(_first(header, groups), "PixelMeasuresSequence").get("PixelSpacing")
        yield header.get("PixelSpacing")
        yield [
            (header.get(f"ImagedVolume{side}") or 0) / (header.get(f"TotalPixelMatrix{axis}") or 1)
            for side, axis in (("Height", "Rows"), ("Width", "Columns"))
        ]

    for spacing in spacings():
        lengths = [microns(number(length), "mm") for length in np.atleast_1d(spacing)]
        if (x := lengths[-1]) and (y := lengths[0]):
            return x, y
    return None


def _first(dataset: Dataset, sequence: str) -> Dataset:
    """A sequence's first item; an empty one if there is none."""
    return next(iter(dataset.get(sequence) or ()), Dataset())
