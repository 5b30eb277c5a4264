"""Makes the bags that an extraction describes. One decode serves every network."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from slidegate.features.assembling import bag_arrays, within_limit
from slidegate.features.embedding import Embedded, Feed, SlideInput, decode_slides
from slidegate.features.encoder import TileEncoder
from slidegate.features.sorter import TissueSorter
from slidegate.features.store import Extraction, Weights
from slidegate.slides.grid import TilePlan
from slidegate.slides.problems import SlideProblem, unreadable
from slidegate.slides.units import Integers

_MOST_DAMAGED = 0.25
_OVERFLOW = "A network's output overflowed. Set `encoder.precision: float32`."


class Extractor:
    """Turns slides into bags, with the tiling and the networks of one extraction."""

    def __init__(self, extraction: Extraction, weights: Weights) -> None:
        self.extraction, self._weights = extraction, weights
        self._exact = extraction.precision == "float32"

    def embed(self, slides: Iterable[SlideInput], *, whole: bool = False) -> Iterator[Embedded]:
        """Yield an outcome for each slide, in order.

        `whole` ignores `tiles.limit`. The array `in_bag` then marks the tiles within it.
        """
        return (outcome for (outcome,) in embed_together([self], slides, whole=whole))

    @cached_property
    def encoder(self) -> TileEncoder:
        pinned, size = self.extraction.encoder, self.extraction.tiles.size
        return TileEncoder(pinned, self._weights.encoder, size=size, exact=self._exact)

    @cached_property
    def sorter(self) -> TissueSorter:
        assert self.extraction.tissue is not None
        assert self._weights.tissue is not None
        card = self.extraction.tissue.classifier
        return TissueSorter(card, self._weights.tissue, exact=self._exact)


def embed_together(
    extractors: Sequence[Extractor], slides: Iterable[SlideInput], *, whole: bool = False
) -> Iterator[list[Embedded]]:
    """Yield each slide's outcome under each extractor. They must share their `decoding`.

    A tile is classified once, and passes each encoder once at most.
    """
    tiles = extractors[0].extraction.decoded_tiles
    sorting = next((extractor for extractor in extractors if extractor.extraction.tissue), None)
    encoders: dict[str, TileEncoder] = {}
    for extractor in extractors:
        if extractor.extraction.encoder_key not in encoders:
            encoders[extractor.extraction.encoder_key] = extractor.encoder
    for_all = {
        extractor.extraction.encoder_key
        for extractor in extractors
        if not extractor.extraction.tissue
    }

    feeds: dict[str, Feed] = {}
    classes: dict[int, int] = {}  # For each tile that could be read.
    planned = tiles.model_copy(update={"limit": None}) if whole else tiles
    for decoded, batch in decode_slides(slides, planned, extractors[0].encoder):
        if batch is None:
            yield [_outcome(extractor, decoded, feeds, classes, whole) for extractor in extractors]
            feeds, classes = {}, {}
            continue
        feeds = feeds or {
            key: Feed(encoder, decoded.slide.views) for key, encoder in encoders.items()
        }
        pixels, rows = batch[0].to(extractors[0].encoder.device, non_blocking=True), batch[1]
        found, tumour = np.zeros(len(rows), np.int64), rows < 0
        if sorting and sorting.extraction.tissue:
            chances = sorting.sorter(pixels)
            if not np.isfinite(chances).all():
                decoded.problem = SlideProblem("unreadable", _OVERFLOW)
            found = chances.argmax(axis=1)
            tumour |= np.isin(found, sorting.extraction.tissue.kept)
        classes |= zip(rows[rows >= 0].tolist(), found[rows >= 0].tolist(), strict=True)
        for key, feed in feeds.items():
            if key in for_all:
                feed.add(pixels, rows)
            else:
                feed.add(pixels[tumour.tolist()], rows[tumour])


def _outcome(
    extractor: Extractor,
    decoded: Embedded,
    feeds: dict[str, Feed],
    classes: dict[int, int],
    whole: bool,
) -> Embedded:
    outcome = replace(decoded, arrays={}, attributes=dict(decoded.attributes))
    if outcome.plan and not outcome.problem:
        try:
            _fill(outcome, outcome.plan, extractor.extraction, feeds, classes, whole)
        except SlideProblem as problem:
            outcome.problem = problem
    return outcome


def _fill(
    outcome: Embedded,
    plan: TilePlan,
    extraction: Extraction,
    feeds: dict[str, Feed],
    classes: dict[int, int],
    whole: bool,
) -> None:
    read: Integers = np.array(list(classes), np.int64)
    damaged = len(plan.coords) - len(read)
    if damaged > _MOST_DAMAGED * len(plan.coords):
        raise unreadable(f"{damaged} of its {len(plan.coords)} tiles are damaged")
    wanted = np.arange(len(plan.coords))
    if tissue := extraction.tissue:
        found = np.array(list(classes.values()), np.uint8)
        outcome.arrays |= {"tissue_coords": plan.coords[read], "tissue_classes": found}
        outcome.attributes["tissue_class_names"] = tissue.classifier.classes
        wanted = read[np.isin(found, tissue.kept)]
        if not len(wanted):
            names = " or ".join(tissue.tumour)
            message = f"The tissue classifier calls none of its {len(read):,} tiles {names}."
            raise SlideProblem("no_tumour", message)

    in_bag = within_limit(plan, wanted, extraction.tiles.limit)
    chosen = np.intersect1d(wanted if whole else in_bag, read)
    feed = feeds[extraction.encoder_key]
    features = feed.features()
    if not np.isfinite(features).all():
        raise SlideProblem("unreadable", _OVERFLOW)
    outcome.arrays |= bag_arrays(plan, chosen, np.array(feed.rows), features)
    if whole:
        outcome.arrays["in_bag"] = np.isin(chosen, in_bag)
    outcome.attributes |= {
        "tile_mpp": plan.mpp,
        "tile_size_level0": plan.tile_size_level0,
        "tiles": len(chosen),
        "damaged_tiles": damaged,
        "views": len(features),
        "encoder": extraction.encoder.name,
        "weights_sha256": extraction.encoder.weights_sha256,
        "precision": feed.precision,
    }
