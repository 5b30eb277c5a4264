"""Open a slide with the reader that suits it."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import openslide

from slidegate.slides.formats import slide_files
from slidegate.slides.openslide_reader import open_with_openslide
from slidegate.slides.problems import unreadable
from slidegate.slides.pyramid import Pyramid
from slidegate.slides.scale import pixel_size
from slidegate.slides.units import MicronsPerPixel


@dataclass(frozen=True)
class Slide:
    path: Path
    pyramid: Pyramid
    mpp: MicronsPerPixel
    mpp_source: str
    _resources: ExitStack

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of level 0."""
        return self.pyramid.size

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open_slide(path: Path, mpp: float | None = None) -> Slide:
    """Open a file or a DICOM folder. `mpp` overrides the pixel size that the file states."""
    with ExitStack() as resources:
        try:
            pyramid = open_with_openslide(slide_files(path)[0], resources)
        except openslide.OpenSlideError as error:
            raise unreadable(error) from error
        return Slide(path, pyramid, *pixel_size(pyramid, mpp), resources.pop_all())
