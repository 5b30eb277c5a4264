"""Build multi-level benchmark slides from real tissue, into a cache outside the repository.

    python -m benchmarks.slides TISSUE [NAME...]

TISSUE is a slide, a picture, or a folder of them. Its pixels are used as they are, whatever scale
a slide claims: enlarged tissue would be smoother, and so easier to decode, than a real scan.
"""

import argparse
import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path

import numpy as np

from slidegate.runtime.files import key_of
from slidegate.slides.formats import find_slides
from slidegate.slides.opening import open_slide
from slidegate.slides.problems import SlideProblem
from slidegate.slides.pyramid import shrink
from slidegate.slides.units import Box, Rgb
from slidegate.slides.writing import TILE, Coding, encode_tiles, write_levels

CACHE = Path.home() / ".cache" / "slidegate" / "benchmark-slides"
# A slide repeats one block of tissue and one of glass, so each is compressed only once.
BLOCK = 4096
PATCH = 150
GLASS = 243


@dataclass(frozen=True)
class Recipe:
    side: int
    mpp: float
    coding: Coding
    jpeg_quality: int = 80
    downsamples: tuple[int, ...] = (1, 4, 16)


RECIPES = {
    "40x-jpeg-small": Recipe(8_192, 0.25, "jpeg"),
    "40x-jpeg-large": Recipe(40_000, 0.2527, "jpeg"),
    # Aperio's ScanScopes store RGB, at quality 30 or 70.
    "40x-jpeg-rgb-small": Recipe(8_192, 0.25, "jpeg_rgb", 30),
    "40x-jpeg-rgb-large": Recipe(40_000, 0.2527, "jpeg_rgb", 30),
    "40x-jpeg-rgb-q70": Recipe(8_192, 0.25, "jpeg_rgb", 70),
    "40x-jpeg-2x-level": Recipe(8_192, 0.25, "jpeg", downsamples=(1, 2, 4, 8, 16)),
    "40x-jpeg-0.23": Recipe(8_192, 0.2277, "jpeg"),
    "20x-jpeg-small": Recipe(4_096, 0.499, "jpeg"),
    "20x-jpeg-large": Recipe(24_000, 0.499, "jpeg_rgb", 30),
    "20x-jpeg-0.46": Recipe(4_096, 0.46, "jpeg"),
    "40x-jpeg2000-small": Recipe(8_192, 0.25, "jpeg2000"),
    "40x-jpeg2000-large": Recipe(40_000, 0.2527, "jpeg2000_ycbcr"),
    "20x-jpeg2000-small": Recipe(4_096, 0.499, "jpeg2000"),
    "huge": Recipe(100_000, 0.25, "jpeg"),
    "huge-one-level": Recipe(100_000, 0.5, "jpeg", downsamples=(1,)),
}


def benchmark_slide(name: str, tissue: Path, folder: Path = CACHE) -> Path:
    """Return the path of the slide that `RECIPES` names, and build it if it is missing."""
    recipe = RECIPES[name]
    path = folder / key_of(str(tissue.resolve()), astuple(recipe)) / f"{name}.svs"
    if not path.exists():
        levels = [
            ((recipe.side // factor,) * 2, _tiles(recipe, factor, tissue))
            for factor in recipe.downsamples
        ]
        objective = 10 * round(1 / recipe.mpp)
        write_levels(path, levels, recipe.mpp, objective=objective, coding=recipe.coding)
    return path


def _tiles(recipe: Recipe, factor: int, tissue: Path) -> Iterator[bytes]:
    """A disc of tissue on glass."""
    codec = (recipe.coding, recipe.jpeg_quality)
    (glass,) = encode_tiles(np.full((TILE, TILE, 3), GLASS, np.uint8), *codec)
    block, across = (
        list(encode_tiles(shrink(_block(tissue), factor), *codec)),
        BLOCK // factor // TILE,
    )
    radius = math.ceil(recipe.side / BLOCK) / 2
    for row, column in np.ndindex(*[math.ceil(recipe.side // factor / TILE)] * 2):
        inside = math.hypot(row // across + 0.5 - radius, column // across + 0.5 - radius) < radius
        yield block[row % across * across + column % across] if inside else glass


@cache
def _block(tissue: Path) -> Rgb:
    across = math.ceil(BLOCK / PATCH)
    patches = np.array(list(_patches(tissue, across**2)))
    if not len(patches):
        raise SystemExit(f"Found no stained tissue in {tissue}.")
    order = np.random.default_rng(0).permutation(max(across**2, len(patches))) % len(patches)
    rows = patches[order[: across**2]].reshape(across, across, PATCH, PATCH, 3)
    return rows.swapaxes(1, 2).reshape(across * PATCH, across * PATCH, 3)[:BLOCK, :BLOCK]


def _patches(tissue: Path, wanted: int) -> Iterator[Rgb]:
    paths = find_slides(tissue)
    for path in paths[:: max(len(paths) // (2 * wanted), 1)]:
        try:
            slide = open_slide(path, mpp=0.5)
        except SlideProblem:
            continue
        with slide:
            read = slide.pyramid.levels[0].reader(PATCH)
            rows, columns = slide.size[1] // PATCH, slide.size[0] // PATCH
            for number in range(0, rows * columns, max(rows * columns // (2 * wanted), 1)):
                row, column = divmod(number, columns)
                patch = read(Box(column, row, 1, 1).grown(PATCH))
                if 60 < patch[..., 1].mean() < 200:
                    yield patch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tissue", type=Path)
    parser.add_argument("names", nargs="*", help=", ".join(RECIPES))
    parser.add_argument("--cache", type=Path, default=CACHE)
    arguments = parser.parse_args()
    for name in arguments.names or [name for name in RECIPES if not name.startswith("huge")]:
        print(benchmark_slide(name, arguments.tissue, arguments.cache))


if __name__ == "__main__":
    main()
