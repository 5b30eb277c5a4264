"""From slide to bag file, beside the plain loop and LazySlide, on the same tiles.

    python -m benchmarks.embedding TISSUE [NAME...] [--limit N] [--slides N]

A NAME is one of `benchmarks.slides.RECIPES`. The plain loop reads each tile with OpenSlide and
runs the float32 model, at the best of several batch sizes; on a GPU it has a loader worker for
each CPU. LazySlide takes part if it is installed. Only our time includes the tissue mask, the
QC picture and the file. No time includes imports or loading the model.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import openslide
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.reading import squares
from benchmarks.slides import benchmark_slide
from slidegate.backends.s3 import SlideCache
from slidegate.features.bags import StoredBag
from slidegate.features.networks import TileNetwork
from slidegate.features.recipes import pin_encoder
from slidegate.features.store import Extraction, FeatureStore, Weights
from slidegate.runtime.hardware import best_device, has_fast_bfloat16
from slidegate.slides.grid import plan_tiles
from slidegate.slides.opening import open_slide
from slidegate.slides.pyramid import area_average
from slidegate.steps.embed.embed import embedding_workers
from slidegate.steps.embed.feature_sets import FeatureSet
from slidegate.steps.embed.slide_jobs import SlideJob, embed_chunk
from slidegate.study.tiles import Tiles

CPUS = len(os.sched_getaffinity(0))
GPUS = int(torch.cuda.is_available())


class PlainTiles(Dataset):
    def __init__(self, path: Path, places: list[tuple[int, int, int]], recipe) -> None:
        self.path, self.places, self.slide = path, places, None
        self.mean, self.std = (torch.tensor(v)[:, None, None] for v in (recipe.mean, recipe.std))

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, number: int) -> torch.Tensor:
        self.slide = self.slide or openslide.OpenSlide(self.path)
        x, y, side = self.places[number]
        region = np.asarray(self.slide.read_region((x, y), 0, (side, side)).convert("RGB"))
        pixels = torch.tensor(area_average(region, 224, 224)).permute(2, 0, 1)
        return (pixels / 255 - self.mean) / self.std


@torch.inference_mode()
def plain_loop(network, path: Path, places: list, batch_size: int) -> tuple[float, np.ndarray]:
    tiles = PlainTiles(path, places, network.recipe)
    loader = DataLoader(tiles, batch_size, num_workers=CPUS * GPUS, pin_memory=bool(GPUS))
    started = time.perf_counter()
    features = [network(batch.to(best_device(), non_blocking=True)).cpu() for batch in loader]
    return len(places) / (time.perf_counter() - started), torch.cat(features).numpy()


def with_lazyslide(network, path: Path, plan, batch_size: int) -> float:
    import lazyslide
    from torchvision.transforms import v2
    from wsidata import TileSpec, open_wsi
    from wsidata.io import add_tiles

    normalise = v2.Normalize(network.recipe.mean, network.recipe.std)
    transform = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalise])
    wsi, started = open_wsi(path, store=None), time.perf_counter()
    for key, coords, ratio in (("high", plan.coords, 1), ("low", plan.context_coords, 2)):
        spec = TileSpec.from_wsidata(wsi, tile_px=224, mpp=plan.mpp * ratio)
        add_tiles(wsi, key, coords, spec, np.zeros(len(coords), int))
        lazyslide.tl.feature_extraction(
            wsi, network, model_name="resnet50", transform=transform, tile_key=key,
            batch_size=batch_size, num_workers=CPUS * GPUS, device=best_device().type, pbar=False,
        )  # fmt: skip
    return (len(plan.coords) + len(plan.context_coords)) / (time.perf_counter() - started)


def with_slidegate(pool, workers: int, features: FeatureSet, path: Path, slides: int) -> float:
    """Seconds for what the `embed` step's Ray workers do, here in a plain pool of processes."""
    cache = SlideCache(features.store.folder, 0)
    jobs = [
        SlideJob(
            "", f"{time.time_ns()}-{n}", str(path.parent), path.name, (), None, None, False, cache
        )
        for n in range(slides)
    ]
    started = time.perf_counter()
    chunks = [jobs[worker::workers] for worker in range(workers)]
    entries = [
        entry for chunk in pool.map(partial(embed_chunk, (features,)), chunks) for (entry,) in chunk
    ]
    assert {entry.status for entry in entries} == {"ok"}, entries
    return time.perf_counter() - started


def centred_cosine(ours: np.ndarray, reference: np.ndarray) -> float:
    first, second = (x - reference.mean(axis=0) for x in (ours.astype(np.float32), reference))
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(((first * second).sum(axis=1) / norms).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tissue", type=Path)
    parser.add_argument("names", nargs="*", default=["40x-jpeg-small", "40x-jpeg-rgb-large"])
    parser.add_argument("--limit", type=int, default=2500 if GPUS else 200, help="tiles a slide")
    parser.add_argument("--slides", type=int, default=2 if GPUS else 1, help="for each worker")
    parser.add_argument("--encoder", default="resnet50")
    parser.add_argument("--weights", type=Path)
    arguments = parser.parse_args()
    pinned, weights = pin_encoder(arguments.encoder, arguments.weights)
    extraction = Extraction(tiles=Tiles(limit=arguments.limit), encoder=pinned, precision="auto")
    network = TileNetwork(pinned.recipe, weights).to(best_device())
    workers = embedding_workers(CPUS, GPUS, CPUS)
    print(f"{best_device()}, {CPUS} CPUs, bfloat16: {has_fast_bfloat16(best_device())}")

    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, spawn, torch.set_num_threads, [CPUS // workers]) as pool:
        for name in arguments.names:
            path = benchmark_slide(name, arguments.tissue)
            with open_slide(path) as slide:
                plan = plan_tiles(slide, extraction.tiles)
            places, slides = squares(plan, together=False), workers * arguments.slides
            with TemporaryDirectory() as folder:
                features = FeatureSet(FeatureStore(Path(folder)), 1, extraction, Weights(weights))
                with_slidegate(pool, workers, features, path, workers)
                ours = slides * len(places) / with_slidegate(pool, workers, features, path, slides)
                bag = StoredBag(next(Path(folder).glob("*.h5"))).load()
                embedded = np.vstack([bag.features, bag.context_features])

            sizes = (32, 128) if GPUS else (4, 8, 32)
            plain_loop(network, path, places[: 2 * sizes[0]], sizes[0])
            # On a GPU, as many slides at once as keep its loader's start-up from counting.
            repeated = places * (slides // 2 if GPUS else 1)
            plain = {size: plain_loop(network, path, repeated, size) for size in sizes}
            best = max(plain, key=lambda size: plain[size][0])
            rates = {f"plain loop (batch {best})": plain[best][0]}
            if find_spec("lazyslide"):
                rates["LazySlide"] = max(with_lazyslide(network, path, plan, n) for n in (best, 32))
            cosine = centred_cosine(embedded, plain[best][1][: len(places)])
            peers = ", ".join(
                f"{peer} {rate:.1f} (x{ours / rate:.2f})" for peer, rate in rates.items()
            )
            print(f"{name}: {ours:.1f} tiles/s; {peers}; centred cosine {cosine:.4f}")


if __name__ == "__main__":
    main()
