"""How fast M3C2 trains at the paper's width, beside the authors' way.

    python -m benchmarks.training step [--bags N]
    python -m benchmarks.training job TCGA.xlsx [--epochs N]

`step` needs `pip install --no-deps -r benchmarks/requirements.txt`. `job` trains on 2,230 bag
files of random features, sized like the table's `patch_num` column.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch

from slidegate.cohorts.tables import read_table
from slidegate.features.bags import StoredBag, write_bag
from slidegate.models.interface import Blueprint
from slidegate.runtime.hardware import best_device, has_fast_bfloat16
from slidegate.study.learning import Model, Training
from slidegate.study.scheme import Scheme
from slidegate.training.examples import Examples
from slidegate.training.loop import Trainer

SCHEME = Scheme.model_validate("who2021-glioma")
BLUEPRINT = Blueprint(scheme=SCHEME, settings=Model(width=512), features=1024, context=True)
FULL_BAG = 2500


def random_examples(sizes: list[int], folder: Path) -> Examples:
    random = np.random.default_rng(0)
    pool = random.random((2 * FULL_BAG, 1024), dtype=np.float32).astype(np.float16)
    for number, size in enumerate(sizes):
        start = random.integers(FULL_BAG)
        arrays = {
            "features": pool[start : start + size],
            "context_features": pool[: -(-size // 4)],
            "context_index": np.arange(size) // 4,
        }
        write_bag(folder / f"{number}.h5", arrays, {})
    labels = {n: random.integers(len(t.classes), size=len(sizes)) for n, t in SCHEME.tasks.items()}
    bags = [StoredBag(folder / f"{number}.h5") for number in range(len(sizes))]
    return Examples(bags, labels, np.arange(len(sizes)))


def timed(function) -> float:
    started = time.perf_counter()
    function()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def measure_step(way: str, bags: int) -> tuple[float, float]:
    """Return seconds a step, and the peak in GB: of the GPU if any, else of the process."""
    on_gpu = torch.cuda.is_available()
    with TemporaryDirectory() as folder:
        if way == "authors":
            from benchmarks.authors_m3c2 import authors_step

            run, steps = authors_step(bags, best_device()), 1
        else:
            steps = 20 if on_gpu else 2
            examples = random_examples([FULL_BAG] * bags * steps, Path(folder))
            trainer = Trainer(BLUEPRINT, Training(batch_size=bags), examples)

            def run() -> None:
                trainer.run_epoch(0)

        run()
        seconds = median(timed(run) for _ in range(3 if on_gpu else 1)) / steps
    in_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return seconds, (torch.cuda.max_memory_allocated() if on_gpu else in_memory) / 1e9


def compare_steps(bags: int) -> None:
    seconds = {}
    for way in ("slidegate", "authors"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds[way], peak = pool.submit(measure_step, way, bags).result()
        print(f"{way:10} {seconds[way]:8.3f} s a step of {bags} bags, {peak:.1f} GB")
    print(f"ratio: {seconds['authors'] / seconds['slidegate']:.1f}")


def run_job(table: Path, epochs: int) -> None:
    counts = read_table(table, expect=["patch_num"])["patch_num"].astype(int).clip(1, FULL_BAG)
    sizes = np.random.default_rng(0).permutation(counts).tolist()
    settings = Training(batch_size=6, epochs=epochs, warmup_epochs=0, patience=None)
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        train = random_examples(sizes[:2230], Path(first))
        validation = random_examples(sizes[2230:2509], Path(second))
        started = time.perf_counter()
        Trainer(BLUEPRINT, settings, train).fit(
            validation,
            checkpoint=Path(first) / "checkpoint.pt",
            on_epoch=lambda record: print(
                len(record.history), f"{time.perf_counter() - started:.0f} s"
            ),
        )
    print(
        f"{epochs} epochs, with validation and checkpoints: {time.perf_counter() - started:.0f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["step", "job"])
    parser.add_argument("table", nargs="?", type=Path)
    parser.add_argument("--bags", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=50)
    arguments = parser.parse_args()
    device = best_device()
    print(f"{device}, {torch.get_num_threads()} threads, bfloat16: {has_fast_bfloat16(device)}")
    if arguments.what == "step":
        compare_steps(arguments.bags)
    else:
        run_job(arguments.table, arguments.epochs)


if __name__ == "__main__":
    main()
