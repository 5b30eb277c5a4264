"""Sort the images in a file into scenes, their coarser levels, and pictures of the glass slide.

A scene is one scanned region. Converters store all three kinds alike, often without saying which
is which, and may repeat the scan's pixel size on each.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product

import numpy as np

from slidegate.slides.problems import DamagedRegion, SlideProblem, refuse_stack, unsupported
from slidegate.slides.pyramid import (
    Level,
    Pyramid,
    ReadBox,
    area_average,
    cheapest,
    check_size,
    shrink,
    whole_downsample,
)
from slidegate.slides.readers.collage import collage_reader, extent
from slidegate.slides.units import Box, Integers, Rgb

SURELY_A_SCAN_MPP = 2.5
"""No picture of a whole glass slide is finer."""

_PICTURE_WORDS = frozenset(
    {"label", "barcode", "macro", "overview", "thumbnail", "preview", "mask"}
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_COARSEST_SCAN_MPP = 10.0
_GAP = 1024  # Between scenes. Corners are multiples of it, so they fall on pixels of each level.
_ROW_WIDTH = 100_000
_OVERVIEW_FROM = 4.5  # Times the finest pixel size. A 10x scene beside a 40x one is 4.
_LARGEST_PADDING = 1024
_ALIKE_FROM = 0.5
_LARGEST_PICTURE = 20_000_000
_PATCHES_ALONG_A_SIDE, _PATCH, _LARGEST_PATCH = 8, 48, 768


@dataclass(frozen=True, eq=False)
class StoredImage:
    """One image in a file: a scene, a coarser copy of one, or a picture of the glass slide."""

    size: tuple[int, int]
    levels: Callable[[int], Iterable[Level]]
    """Offers the image and its own reduced copies, given the image's downsample."""
    mpp: tuple[float, float] | None = None
    objective: float | None = None
    name: str = ""
    is_reduced: bool = False
    """Whether the file marks it as a copy or a picture, and not as a separate scan."""
    position: tuple[float, float] | None = (0, 0)
    """Its place on the scanner's stage. Images of one size at one place are planes of a stack."""

    @property
    def area(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def scan_mpp(self) -> float | None:
        """The pixel size, unless it is a printer's or a photograph's."""
        return self.mpp[0] if self.mpp and 0 < self.mpp[0] <= _COARSEST_SCAN_MPP else None


Scene = list[StoredImage]
"""Level 0, then its coarser copies from large to small."""


def pyramid_of(images: Sequence[StoredImage]) -> Pyramid:
    """Return all the scenes as one image: in the file's order, in rows, with white between."""
    scenes = _at_the_finest_scale(_with_their_copies(_without_named_pictures(images)))
    scenes = [scene for scene in scenes if not _is_unnamed_picture(scene, scenes[0])]
    first = scenes[0][0]
    scenes.sort(key=lambda scene: images.index(scene[0]))
    levels = [_levels(scene) for scene in scenes]
    _refuse_stacks([scene[0] for scene in scenes])
    places = _laid_out([scene[0].size for scene in scenes])
    check_size(size := extent(places))
    joined = levels[0] if len(scenes) == 1 else _joined(levels, places)
    return Pyramid("direct", size, Box(0, 0, *size), joined, first.mpp, first.objective)


def patches(size: tuple[int, int], side: int = _PATCH) -> list[Box]:
    """Small squares spread evenly over an image, row by row."""
    side = min(side, *size)
    xs, ys = (
        np.linspace(0, length - side, min(length // side, _PATCHES_ALONG_A_SIDE) + 2)[1:-1]
        for length in size
    )
    return [Box(int(x), int(y), side, side) for y, x in product(ys, xs)]


def _without_named_pictures(images: Sequence[StoredImage]) -> list[StoredImage]:
    """An image that dwarfs the others is a scan whatever its name, such as "P1 overview"."""
    unnamed = [
        i for i in images if _PICTURE_WORDS.isdisjoint(map(str.lower, _WORD.findall(i.name)))
    ]
    largest = max((image.area for image in unnamed), default=0)
    return [image for image in images if image in unnamed or image.area > 2 * largest]


def _is_unnamed_picture(scene: Scene, largest: Scene) -> bool:
    """A label may repeat the scan's pixel size, but has no place on the stage and no levels."""
    image, scan = scene[0], largest[0]
    is_small = image.area < min(scan.area / 4, _LARGEST_PICTURE)
    if not is_small or image.position not in (None, scan.position) or _has_levels(scene):
        return False
    if _has_levels(largest) or scan.area > _LARGEST_PICTURE:
        return True
    width, height = image.size
    raise unsupported(
        f"The file does not say if its image of {width} x {height} pixels is a scene or a label"
    )


def _has_levels(scene: Scene) -> bool:
    return any(level.stored_downsample > 1 for level in _levels(scene))


def _with_their_copies(images: Sequence[StoredImage]) -> list[Scene]:
    scenes: list[Scene] = []
    for image in sorted(images, key=lambda image: -image.area):
        if scene := _scene_shown_in(image, scenes):
            scene.append(image)
        elif not image.is_reduced or not scenes or image.size == scenes[0][0].size:
            scenes.append([image])
    return scenes


def _scene_shown_in(image: StoredImage, scenes: Sequence[Scene]) -> Scene | None:
    """Go by the file's word where that is clear, and otherwise compare the pixels."""
    fitting = [scene for scene in scenes if _could_be_copy(image, scene[0])]
    if len(fitting) == 1 and _is_stated_copy(image, fitting[0][0]):
        return fitting[0]
    if image.is_reduced and not fitting:
        return None
    scores = []
    for scene in scenes:
        larger = scene[-1]
        if scene in fitting:
            stretch = (larger.size[0] / image.size[0], larger.size[1] / image.size[1])
            scores.append((_likeness(image, larger, stretch, blank=1.0), scene))
        else:  # Some scanners pad each level to whole tiles, which changes its shape.
            scores += [
                (_likeness(image, larger, (factor, factor), blank=0.0), scene)
                for factor in (2, 4)
                if all(
                    abs(large / factor - small) < _LARGEST_PADDING
                    for large, small in zip(larger.size, image.size, strict=True)
                )
                and image.size != scene[0].size
            ]
    likeness, best = max(scores, key=lambda score: score[0], default=(0.0, None))
    return best if likeness > _ALIKE_FROM else None


def _could_be_copy(image: StoredImage, base: StoredImage) -> bool:
    factor = max(base.size) / max(image.size)
    same_shape = all(
        abs(large / factor - small) < 2 + small / 500
        for large, small in zip(base.size, image.size, strict=True)
    )
    return factor > 1.2 and (same_shape or bool(whole_downsample(base.size, image.size)))


def _is_stated_copy(image: StoredImage, base: StoredImage) -> bool:
    if image.is_reduced or not (image.mpp and base.mpp):
        return image.is_reduced
    return math.isclose(image.mpp[0] * image.size[0], base.mpp[0] * base.size[0], rel_tol=0.05)


def _likeness(
    image: StoredImage, larger: StoredImage, stretch: tuple[float, float], blank: float
) -> float:
    """The correlation of the two images' detail; `blank` if neither shows any."""
    side = int(np.clip(_LARGEST_PATCH / stretch[0], 8, _PATCH))
    try:
        read, read_larger = (next(iter(stored.levels(1))).reader(0) for stored in (image, larger))
    except SlideProblem:
        return 0.0
    pairs = []
    for box in patches(image.size, side):
        same = Box(*(round(n * scale) for n, scale in zip(box, stretch * 2, strict=True)))
        try:
            # Coarse enough that a pixel's shift, or another plane of focus, changes little.
            pair = np.stack([area_average(p, 8, 8) for p in (read(box), read_larger(same))])
        except DamagedRegion:
            continue
        grey = pair.mean(axis=3).reshape(2, -1)
        pairs.append(grey - grey.mean(axis=1, keepdims=True))
    one, other = np.hstack(pairs or [np.zeros((2, 1))])
    if max(np.abs(one).max(), np.abs(other).max()) < 8:
        return blank
    return float(2 * one @ other / (one @ one + other @ other))


def _at_the_finest_scale(scenes: list[Scene]) -> list[Scene]:
    """Leave out labels and overviews. The largest scene stays first."""
    largest = scenes[0][0]
    finest = min(filter(None, (scene[0].scan_mpp for scene in scenes)), default=math.inf)
    if largest.scan_mpp is None and finest > SURELY_A_SCAN_MPP:
        smallest = min(largest.area / 4, _LARGEST_PICTURE)  # Only its size tells a label then.
        return [scene for scene in scenes if scene[0].area >= smallest]
    kept = []
    for scene in scenes:
        mpp = scene[0].scan_mpp
        if mpp and math.isclose(mpp, finest, rel_tol=0.02):
            kept.append(scene)
        elif mpp < finest * _OVERVIEW_FROM if mpp else scene[0].area > _LARGEST_PICTURE:
            other = f"{mpp:.3g} µm" if mpp else "none stated"
            raise unsupported(
                f"The file holds scenes of different pixel sizes ({finest:.3g} µm and {other})"
            )
    return kept


def _refuse_stacks(bases: Sequence[StoredImage]) -> None:
    by_size: dict[tuple[int, int], list[StoredImage]] = {}
    for base in bases:
        by_size.setdefault(base.size, []).append(base)
    for alike in by_size.values():
        positions = [image.position for image in alike]
        if None not in positions:
            refuse_stack(max(map(positions.count, positions)))
        # The stage drifts between planes, so different positions prove nothing.
        if any(
            _likeness(*pair, (1, 1), blank=0.0) > _ALIKE_FROM for pair in combinations(alike[:3], 2)
        ):
            refuse_stack(len(alike))


def _levels(scene: Scene) -> list[Level]:
    levels = list(scene[0].levels(1))
    for copy in scene[1:]:
        if (downsample := whole_downsample(scene[0].size, copy.size) or 1) > 1:
            levels += copy.levels(downsample)
    return levels


def _laid_out(sizes: Sequence[tuple[int, int]]) -> Integers:
    def after(edge: int) -> int:
        return (-(-edge // _GAP) + 1) * _GAP

    places: list[Box] = []
    x = y = 0
    for width, height in sizes:
        if x and x + width > _ROW_WIDTH:
            x, y = 0, after(max(place.y + place.height for place in places))
        places.append(Box(x, y, width, height))
        x = after(x + width)
    return np.array(places, np.int64)


def _joined(scenes: Sequence[Sequence[Level]], places: Integers) -> list[Level]:
    """Offer every level that some scene has. The others make it from a finer one."""

    def sources(downsample: int, stored: int) -> Iterator[Level]:
        for levels in scenes:
            finer = (level for level in levels if level.stored_downsample <= stored)
            yield cheapest(level for level in finer if downsample % level.downsample == 0)

    def reader(downsample: int, stored: int, band_height: int) -> ReadBox:
        parts = [
            (level.reader(band_height * (factor := downsample // level.downsample)), factor)
            for level in sources(downsample, stored)
        ]

        def read_part(number: int, box: Box) -> Rgb:
            read, factor = parts[number]
            return shrink(read(box.grown(factor)), factor)

        return collage_reader(-(-places // downsample), read_part)

    kinds = {(level.downsample, level.reduction) for levels in scenes for level in levels}
    return [
        Level(downsample, partial(reader, downsample, downsample // reduction), reduction)
        for downsample, reduction in sorted(kinds)
        if _GAP % downsample == 0
    ]
