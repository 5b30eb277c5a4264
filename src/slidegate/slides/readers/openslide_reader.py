"""The reference reader, which serves every format that has no faster one."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import numpy as np
import openslide

from slidegate.slides.problems import DamagedRegion, refuse_stack, unreadable
from slidegate.slides.pyramid import Level, Pyramid, ReadBox, check_size, whole_downsample
from slidegate.slides.readers.codecs import over_white
from slidegate.slides.units import Box, Rgb


def open_with_openslide(path: Path, resources: ExitStack) -> Pyramid:
    handles = _Handles(path)
    resources.callback(handles.close)
    slide = handles.borrow()
    handles.give_back(slide)
    check_size(slide.dimensions)
    refuse_stack(_mirax_planes(slide.properties))

    def number(name: str) -> float | None:
        with suppress(KeyError, ValueError):
            return float(slide.properties[f"openslide.{name}"])
        return None

    levels = [
        Level(downsample, partial(handles.reader, index))
        for index, size in enumerate(slide.level_dimensions)
        if (downsample := whole_downsample(slide.dimensions, size))
    ]
    whole = Box(0, 0, *slide.dimensions)
    bounds = Box(*(int(number(f"bounds-{key}") or n) for key, n in whole._asdict().items()))
    mpp_x, mpp_y = number("mpp-x"), number("mpp-y")
    return Pyramid(
        reader_name="openslide",
        size=slide.dimensions,
        bounds=bounds.overlap(whole),
        levels=levels,
        stated_mpp=(mpp_x, mpp_y or mpp_x) if mpp_x else None,
        objective=number("objective-power"),
    )


def _mirax_planes(properties: Mapping[str, str]) -> int:
    section = "mirax.HIERARCHICAL.HIER"
    for layer in range(int(properties.get(f"{section}_COUNT", 0))):
        if properties.get(f"{section}_{layer}_NAME") == "Microscope focus level":
            # An extended-focus scan keeps its planes too, but what OpenSlide reads is their merger.
            is_merged = properties.get(f"{section}_{layer}_VAL_0") == "ExtFocusLevel"
            return 1 if is_merged else int(properties.get(f"{section}_{layer}_COUNT", 1))
    return 1


class _Handles:
    """A handle for each read in progress, because one error spoils a handle for all its users."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._idle: list[openslide.OpenSlide] = []
        self._lock = threading.Lock()

    def borrow(self) -> openslide.OpenSlide:
        with self._lock:
            if self._idle:
                return self._idle.pop()
        try:
            return openslide.OpenSlide(self._path)
        except openslide.OpenSlideUnsupportedFormatError as error:
            raise unreadable("it is in no known slide format, or parts are missing") from error
        except openslide.OpenSlideError as error:
            raise unreadable(f"OpenSlide says: {error}") from error

    def give_back(self, handle: openslide.OpenSlide) -> None:
        with self._lock:
            self._idle.append(handle)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def reader(self, level: int, band_height: int) -> ReadBox:
        return partial(self._read, level)

    def _read(self, level: int, box: Box) -> Rgb:
        handle = self.borrow()
        scale = handle.level_downsamples[level]
        corner = (round(box.x * scale), round(box.y * scale))
        try:
            region = handle.read_region(corner, level, (box.width, box.height))
        except openslide.OpenSlideError as error:
            handle.close()
            raise DamagedRegion(str(error)) from error
        self.give_back(handle)
        return over_white(np.asarray(region))
