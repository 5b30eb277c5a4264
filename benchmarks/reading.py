"""How fast, how faithful and how frugal the slide reader is.

    python -m benchmarks.reading speed|fidelity|threads|memory TISSUE [NAME...]

A NAME is one of `benchmarks.slides.RECIPES`, or the path of a slide. `speed` compares with
fastslide if it is installed: `pip install --no-deps -r benchmarks/requirements.txt`.
"""

import argparse
import multiprocessing
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import openslide

from benchmarks.slides import CACHE, RECIPES, benchmark_slide
from slidegate.slides.grid import TilePlan, plan_tiles, survey_slide
from slidegate.slides.opening import open_slide
from slidegate.slides.pictures import qc_picture
from slidegate.slides.pyramid import area_average
from slidegate.slides.readers.codecs import over_white
from slidegate.slides.reading import read_tiles
from slidegate.slides.units import Rgb
from slidegate.study.tiles import Tiles

PEER_WAYS = {
    # Level 0, a pass for each magnification: what a tool that knows only one of them does.
    "two passes": {"together": False, "coarse": False},
    # Level 0, each context right after its tiles, so that the peer's cache serves it.
    "one pass": {"together": True, "coarse": False},
    # The same, but from a coarser level wherever there is one. Those are other pixels than ours.
    "best level": {"together": True, "coarse": True},
}


def squares(plan: TilePlan, *, together: bool) -> list[tuple[int, int, int]]:
    """List x, y and side of every tile: one magnification after the other, or group by group."""
    side = plan.tile_size_level0
    tiles = [(x, y, side) for x, y in plan.coords.tolist()]
    contexts = [(x, y, side * plan.tiles.context_ratio) for x, y in plan.context_coords.tolist()]
    group = [*plan.context_index, *range(len(contexts))]
    order = np.argsort(group, kind="stable") if together else range(len(group))
    both = tiles + contexts
    return [both[index] for index in order]


def with_slidegate(path: Path, plan: TilePlan, threads: int = 1) -> Iterator[Rgb]:
    with open_slide(path) as slide:
        for group in read_tiles(slide, plan, threads):
            yield from (*group.tiles, group.context)


def with_openslide(path: Path, plan: TilePlan, *, together: bool, coarse: bool) -> Iterator[Rgb]:
    with openslide.OpenSlide(path) as slide:
        for x, y, side in squares(plan, together=together):
            level = slide.get_best_level_for_downsample(side / plan.tiles.size) if coarse else 0
            width = round(side / slide.level_downsamples[level])
            region = slide.read_region((x, y), level, (width, width)).convert("RGB")
            yield area_average(np.asarray(region), plan.tiles.size, plan.tiles.size)


def with_fastslide(path: Path, plan: TilePlan, *, together: bool, coarse: bool) -> Iterator[Rgb]:
    import fastslide

    with fastslide.FastSlide.from_file_path(str(path)) as slide:
        slide.set_cache(32 << 20)  # The size of OpenSlide's.
        for x, y, side in squares(plan, together=together):
            level = slide.get_best_level_for_downsample(side / plan.tiles.size) if coarse else 0
            x, y, width = (round(n / slide.level_downsamples[level]) for n in (x, y, side))
            region = slide.read_region((x, y), level, (width, width)).numpy()
            yield area_average(region, plan.tiles.size, plan.tiles.size)


def rate(images: Iterator[Rgb], clock: Callable[[], float] = time.process_time) -> float:
    start = clock()
    count = sum(1 for _ in images)
    return count / (clock() - start)


def planned(path: Path, tiles: Tiles) -> TilePlan:
    with open_slide(path) as slide:
        return plan_tiles(slide, tiles)


def speed(path: Path, tiles: Tiles) -> str:
    """Tiles of both magnifications per CPU second, opening included, with the file cached."""
    plan = planned(path, tiles)
    peers = {"OpenSlide": with_openslide}
    if find_spec("fastslide"):
        peers["fastslide"] = with_fastslide
    rate(with_slidegate(path, plan))
    ours = rate(with_slidegate(path, plan))
    lines = [f"{ours:,.0f} tiles/s"]
    for name, read in peers.items():
        rates = {way: rate(read(path, plan, **options)) for way, options in PEER_WAYS.items()}
        ratios = (f"{way} {value:,.0f} ({ours / value:.1f}x)" for way, value in rates.items())
        lines.append(f"    {name}: {', '.join(ratios)}")
    return "\n".join(lines)


def fidelity(path: Path, tiles: Tiles) -> str:
    """Centred cosine of ResNet-50 features against OpenSlide's level 0, area averaged."""
    import timm
    import torch

    plan = planned(path, tiles)
    boxes, size = squares(plan, together=True), plan.tiles.size
    with openslide.OpenSlide(path) as slide:
        regions = (slide.read_region((x, y), 0, (n, n)) for x, y, n in boxes)
        regions = (over_white(np.asarray(region)) for region in regions)
        reference = np.stack([area_average(region, size, size) for region in regions])
    model = timm.create_model("resnet50.tv_in1k", True, features_only=True, out_indices=[3]).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))

    @torch.inference_mode()
    def embed(images: Rgb) -> torch.Tensor:
        batches = ((torch.from_numpy(images) / 255 - mean) / std).permute(0, 3, 1, 2).split(8)
        return torch.cat([model(batch)[0].mean(dim=(2, 3)) for batch in batches])

    expected, found = embed(reference), embed(np.stack(list(with_slidegate(path, plan))))
    is_tile = torch.tensor([side == plan.tile_size_level0 for *_, side in boxes])
    parts = []
    for name, rows in {"tiles": is_tile, "contexts": ~is_tile}.items():
        centre = expected[rows].mean(dim=0)
        cosines = torch.cosine_similarity(expected[rows] - centre, found[rows] - centre)
        parts.append(f"{len(cosines)} {name}: mean {cosines.mean():.4f}, least {cosines.min():.4f}")
    return "; ".join(parts)


def threads(path: Path, tiles: Tiles) -> str:
    """Tiles per second on the wall clock."""
    plan = planned(path, tiles)
    counts = [count for count in (1, 2, 4, 8, 16) if count <= (os.cpu_count() or 1)]
    rates = {n: rate(with_slidegate(path, plan, n), time.perf_counter) for n in counts}
    return ", ".join(f"{n}: {value:,.0f} ({value / rates[1]:.1f}x)" for n, value in rates.items())


def memory(path: Path, tiles: Tiles) -> str:
    """Peak resident memory of a fresh process that plans, draws and reads the slide."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_work, path, tiles).result()


def _work(path: Path, tiles: Tiles) -> str:
    start = time.process_time()
    with open_slide(path) as slide:
        survey = survey_slide(slide, tiles)
        plan = plan_tiles(slide, tiles, survey)
    planning = time.process_time() - start
    qc_picture(survey, plan.coords)
    count = sum(1 for _ in with_slidegate(path, plan, threads=4))
    # Not `ru_maxrss`, which a child inherits from the parent that built the slide.
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return f"{int(peak) / 1024:,.0f} MiB; {planning:.1f} CPU s to plan; read {count:,} tiles"


def main() -> None:
    ordinary = [name for name in RECIPES if not name.startswith("huge")]
    measures = {
        "speed": (speed, 200, ordinary),
        "fidelity": (fidelity, 64, ordinary),
        "threads": (threads, 2500, ["40x-jpeg-large", "20x-jpeg-large"]),
        "memory": (memory, 2500, ["huge", "huge-one-level"]),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("tissue", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--limit", type=int, help="most tiles to read from a slide")
    parser.add_argument("--mpp", type=float, default=0.5, help="the tiles' pixel size")
    parser.add_argument("--cache", type=Path, default=CACHE)
    arguments = parser.parse_args()
    measure, limit, names = measures[arguments.measure]
    tiles = Tiles(mpp=[arguments.mpp, 2 * arguments.mpp], limit=arguments.limit or limit)
    cv2.setNumThreads(1)  # Its idle threads spin, which would count as everyone's CPU time.
    build = partial(benchmark_slide, tissue=arguments.tissue, folder=arguments.cache)
    for name in arguments.names or names:
        path = build(name) if name in RECIPES else Path(name)
        print(f"{path.stem:20} {measure(path, tiles)}", flush=True)


if __name__ == "__main__":
    main()
