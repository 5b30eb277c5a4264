"""The reference reader, which serves every format that has no faster one."""

import threading
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from slidegate.slides.problems import DamagedRegion
from slidegate.slides.pyramid import Level, Pyramid, ReadBox, whole_downsample
from slidegate.slides.units import Box, Rgb


def open_with_openslide(path: Path, resources: ExitStack) -> Pyramid:
    handles = _Handles(path)
    resources.callback(handles.close)
    slide = handles.borrow()
    handles.give_back(slide)

    def number(name: str) -> float | None:
        with suppress(KeyError, ValueError):
            return float(slide.properties[f"openslide.{name}"])
        return None

    levels = []
    for index, size in enumerate(slide.level_dimensions):
        if downsample := whole_downsample(slide.dimensions, size):
            # OpenSlide takes level-0 positions, and interpolates if they fall between pixels.
            sharp = slide.level_downsamples[index] == downsample or downsample >= 4
            levels.append(Level(downsample, partial(handles.reader, index), sharp=sharp))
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
        return openslide.OpenSlide(self._path)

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
        return over_white(region)


def over_white(image: Image.Image) -> Rgb:
    """Drop transparency. Simply cutting the channel off would leave unscanned parts black."""
    canvas = Image.new("RGB", image.size, "white")
    canvas.paste(image, mask=image)
    return np.asarray(canvas)
