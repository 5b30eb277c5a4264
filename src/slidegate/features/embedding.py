"""From slides to features. One thread decodes, on into the next slide, while the encoder runs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from slidegate.errors import SlidegateError
from slidegate.features.encoder import TileEncoder
from slidegate.slides.grid import TilePlan, plan_tiles
from slidegate.slides.opening import open_slide
from slidegate.slides.problems import SlideProblem, unreadable
from slidegate.slides.reading import TileGroup, read_tiles
from slidegate.study.tiles import Tiles
from slidegate.threads import read_ahead

_MOST_DAMAGED = 0.25
_BATCHES_AHEAD = 8


@dataclass(frozen=True)
class SlideInput:
    locate: Callable[[], AbstractContextManager[Path]]
    """Gives a local path for as long as the slide is being read."""
    mpp: float | None = None
    views: int = 1

    @classmethod
    def at(cls, path: Path, mpp: float | None = None) -> "SlideInput":
        return cls(lambda: nullcontext(path), mpp)


@dataclass
class Embedded:
    """The outcome for one slide: the arrays and attributes of its bag, or a problem."""

    slide: SlideInput
    plan: TilePlan | None = None
    problem: SlideProblem | None = None
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    # For each image sent to the encoder: a row of the plan's coords, or ~row of its contexts.
    _rows: list[int] = field(default_factory=list)


def embed_slides(
    slides: Iterable[SlideInput], tiles: Tiles, encoder: TileEncoder, *, threads: int = 1
) -> Iterator[Embedded]:
    """Yield an outcome for each slide, in order. No batch spans two, so none affects another."""
    features: list[Tensor] = []
    batches = (batch for slide in slides for batch in _decode(slide, tiles, encoder, threads))
    for outcome, pixels in read_ahead(batches, ahead=_BATCHES_AHEAD):
        if pixels is not None:
            features.append(encoder(pixels, outcome.slide.views))
            continue
        if outcome.plan and not outcome.problem:
            _assemble(outcome, outcome.plan, features)
        features = []
        yield outcome


def _decode(
    source: SlideInput, tiles: Tiles, encoder: TileEncoder, threads: int
) -> Iterator[tuple[Embedded, Tensor | None]]:
    """Yield batches of pixels, then None."""
    outcome = Embedded(source)
    try:
        with source.locate() as path, open_slide(path, source.mpp) as slide:
            outcome.plan = plan_tiles(slide, tiles)
            outcome.attributes |= {"mpp": slide.mpp, "mpp_source": slide.mpp_source}
            images = _images(read_tiles(slide, outcome.plan, threads), outcome._rows)
            for pixels in _batched(images, tiles.size, encoder):
                yield outcome, pixels
    except SlideProblem as problem:
        outcome.problem = problem
    except (SlidegateError, OSError) as error:
        outcome.problem = SlideProblem("unreadable", str(error))
    yield outcome, None


def _images(groups: Iterable[TileGroup], rows: list[int]) -> Iterator[NDArray[np.uint8]]:
    for group in groups:
        rows += group.indices.tolist()
        yield from group.tiles
        if group.context is not None and group.context_row is not None:
            rows.append(~group.context_row)
            yield group.context


def _batched(
    images: Iterator[NDArray[np.uint8]], size: int, encoder: TileEncoder
) -> Iterator[Tensor]:
    shape, pinned = (encoder.batch_size, size, size, 3), encoder.device.type == "cuda"
    while True:
        batch = torch.empty(shape, dtype=torch.uint8, pin_memory=pinned)
        filled = 0
        for slot, image in zip(batch.numpy(), images, strict=False):
            slot[...] = image
            filled += 1
        if not filled:
            return
        yield batch[:filled]


def _assemble(outcome: Embedded, plan: TilePlan, batches: list[Tensor]) -> None:
    rows = np.array(outcome._rows, dtype=np.int64)
    kept, contexts = rows[rows >= 0], ~rows[rows < 0]
    damaged = len(plan.coords) - len(kept)
    if damaged > _MOST_DAMAGED * len(plan.coords):
        outcome.problem = unreadable(f"{damaged} of its {len(plan.coords)} tiles are damaged")
        return
    features = torch.cat(batches, dim=1).cpu().numpy()
    if not np.isfinite(features).all():
        message = "The encoder's output overflowed. Set `encoder.precision: float32`."
        outcome.problem = SlideProblem("unreadable", message)
        return
    parts = {"features": features[:, rows >= 0]}
    outcome.arrays["coords"] = plan.coords[kept]
    if plan.context_index is not None and plan.context_coords is not None:
        parts["context_features"] = features[:, rows < 0]
        outcome.arrays["context_coords"] = plan.context_coords[contexts]
        outcome.arrays["context_index"] = np.searchsorted(contexts, plan.context_index[kept])
    for name, views in parts.items():
        outcome.arrays |= {name: views[0]} | (
            {f"{name}_views": views[1:]} if len(views) > 1 else {}
        )
    outcome.attributes |= {
        "tile_mpp": plan.mpp,
        "tile_size_level0": plan.tile_size_level0,
        "tiles": len(kept),
        "damaged_tiles": damaged,
        "views": len(features),
    }
