"""What it costs to bring your own model, .pt files and outlines, each beside a plain baseline.

python -m benchmarks.own_parts
"""

import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import shapely
import torch

from slidegate.api import fit_bags
from slidegate.features.imports import provenance_of
from slidegate.slides.outline_choice import mostly_inside

_MODEL = f"{Path(__file__).parents[1] / 'examples/my_mil.py'}:MyMIL"


def timed(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def model(tiles: int) -> tuple[float, float]:
    """Beside the built-in ABMIL of the same width, on 120 bags."""
    bags = list(np.random.default_rng(0).normal(size=(120, tiles, 512)).astype(np.float32))
    fit = partial(fit_bags, bags, np.arange(120) % 2, training={"epochs": 3})
    built_in = partial(fit, model={"name": "abmil", "width": 128})
    built_in()  # The first call pays for imports.
    return timed(partial(fit, model={"name": _MODEL})), timed(built_in)


def pt_files(tiles: int) -> tuple[float, float]:
    """What `validate` reads of 50 files, beside loading each."""
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{n}.pt") for n in range(50)]
        for path in paths:
            torch.save(torch.ones(tiles, 512), path)
        ours = timed(lambda: [provenance_of(path) for path in paths])
        return ours, timed(lambda: [torch.load(path).shape for path in paths])


def outline(tiles: int) -> tuple[float, float]:
    """A wavy outline of 5,000 points, beside intersecting it with each tile."""
    across, angles = int(tiles**0.5), np.linspace(0, 2 * np.pi, 5000)
    radius = across * 112 * (0.8 + 0.15 * np.sin(40 * angles))
    area = shapely.Polygon(across * 112 + (radius * [np.cos(angles), np.sin(angles)]).T)
    corners = 224 * np.argwhere(np.ones((across, across)))
    boxes = shapely.box(*corners.T, *(corners + 224).T)
    plain = timed(lambda: shapely.area(shapely.intersection(area, boxes)))
    return timed(lambda: mostly_inside(area, corners, 224)), plain


def main() -> None:
    print("| part | tiles in a slide | ours | baseline | times as fast |\n" + "| --- " * 5 + "|")
    cases = {model: (50, 2000), pt_files: (100, 10_000), outline: (400, 40_000)}
    for part, sizes in cases.items():
        for tiles in sizes:
            ours, plain = part(tiles)
            times = f"{ours:.3f} s | {plain:.3f} s | {plain / ours:.1f}"
            print(f"| {part.__name__} | {tiles:,} | {times} |", flush=True)


if __name__ == "__main__":
    main()
