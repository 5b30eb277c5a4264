"""From slides to features. One thread decodes, on into the next slide, while the networks run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from slidegate.features.encoder import TileEncoder
from slidegate.runtime.threads import read_ahead
from slidegate.slides.grid import Survey, TilePlan, plan_tiles, survey_slide
from slidegate.slides.opening import open_slide
from slidegate.slides.outline_choice import OutlineFile
from slidegate.slides.pictures import plain_picture, qc_picture
from slidegate.slides.problems import SlideProblem
from slidegate.slides.reading import TileGroup, read_tiles
from slidegate.slides.units import Integers
from slidegate.study.tiles import Tiles

_BATCHES_AHEAD = 8

Rows = Integers
"""For each image: a row of the plan's coords, or ~row of its contexts."""


@dataclass(frozen=True)
class SlideInput:
    """A slide to embed: how to reach its file, and how to read it."""

    locate: Callable[[], AbstractContextManager[Path]]
    """Gives a local path for as long as the slide is being read."""
    mpp: float | None = None
    views: int = 1
    outline: OutlineFile | None = None

    @classmethod
    def at(
        cls, path: Path, mpp: float | None = None, outline: OutlineFile | None = None
    ) -> "SlideInput":
        return cls(lambda: nullcontext(path), mpp, outline=outline)


@dataclass
class Embedded:
    """The outcome for one slide: the arrays and attributes of its bag, or a problem."""

    slide: SlideInput
    survey: Survey | None = None
    plan: TilePlan | None = None
    problem: SlideProblem | None = None
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    unmasked: Image.Image | None = None
    """The picture of a slide that was refused before its survey."""

    def qc_picture(self) -> Image.Image | None:
        """Return a picture for checking the slide by eye, or None if it could not be decoded."""
        if self.survey is None:
            return self.unmasked
        return qc_picture(self.survey, self.arrays.get("coords"))


def decode_slides(
    slides: Iterable[SlideInput], tiles: Tiles, encoder: TileEncoder
) -> Iterator[tuple[Embedded, tuple[Tensor, Rows] | None]]:
    """Yield each slide's batches, then None. No batch spans two, so none affects another."""
    batches = (batch for slide in slides for batch in _decode(slide, tiles, encoder))
    return read_ahead(batches, ahead=_BATCHES_AHEAD)


class Feed:
    """One slide's images on their way through an encoder, which is fastest on full batches."""

    def __init__(self, encoder: TileEncoder, views: int) -> None:
        self._encoder, self._views = encoder, views
        self._waiting: list[Tensor] = []
        self._features: list[Tensor] = []
        self.rows: list[int] = []
        self.precision = encoder.precision

    def add(self, pixels: Tensor, rows: Rows) -> None:
        self.rows += rows.tolist()
        self._waiting.append(pixels)
        if sum(map(len, self._waiting)) >= self._encoder.batch_size:
            self._run()

    def features(self) -> NDArray[np.float16]:
        """Return the features (views, rows, D) of all the images that were added."""
        if sum(map(len, self._waiting)):
            self._run()
        return torch.cat(self._features, dim=1).cpu().numpy()

    def _run(self) -> None:
        pixels = torch.cat(self._waiting) if self._waiting[1:] else self._waiting[0]
        batch, *self._waiting = pixels.split(self._encoder.batch_size)
        self._features.append(self._encoder(batch, self._views))


def _decode(
    source: SlideInput, tiles: Tiles, encoder: TileEncoder
) -> Iterator[tuple[Embedded, tuple[Tensor, Rows] | None]]:
    outcome = Embedded(source)
    threads = torch.get_num_threads() if encoder.device.type == "cuda" else 1
    # What fails before the slide is at hand, such as S3, is not its fault, and ends the work.
    with source.locate() as path:
        try:
            with open_slide(path, source.mpp) as slide:
                outcome.survey = survey_slide(slide, tiles, source.outline)
                outcome.attributes |= {"mpp": slide.mpp, "mpp_source": slide.mpp_source}
                outcome.attributes |= vars(outcome.survey.loss)
                outcome.plan = plan_tiles(slide, tiles, outcome.survey)
                images = _images(read_tiles(slide, outcome.plan, threads))
                for batch in _batched(images, (tiles.size, tiles.size, 3), encoder):
                    yield outcome, batch
        except SlideProblem as problem:
            outcome.problem = problem
            if outcome.survey is None and problem.status != "unreadable":
                outcome.unmasked = plain_picture(path)
        except OSError as error:
            outcome.problem = SlideProblem("unreadable", str(error))
    yield outcome, None


def _images(groups: Iterable[TileGroup]) -> Iterator[tuple[NDArray[np.uint8], int]]:
    for group in groups:
        yield from zip(group.tiles, group.indices.tolist(), strict=True)
        if group.context is not None and group.context_row is not None:
            yield group.context, ~group.context_row


def _batched(
    images: Iterator[tuple[NDArray[np.uint8], int]], shape: Sequence[int], encoder: TileEncoder
) -> Iterator[tuple[Tensor, Rows]]:
    pinned = encoder.device.type == "cuda"
    while True:
        batch = torch.empty(encoder.batch_size, *shape, dtype=torch.uint8, pin_memory=pinned)
        rows = []
        for slot, (image, row) in zip(batch.numpy(), images, strict=False):
            slot[...] = image
            rows.append(row)
        if not rows:
            return
        yield batch[: len(rows)], np.array(rows)
