"""The multi-attention model: its accuracy on two classic MIL sets, and its speed.

    python -m benchmarks.multi_attention accuracy FOLDER [--repeats N]
    python -m benchmarks.multi_attention speed [--epochs N]

FOLDER holds musk1.npz and elephant.npz, each with `X`, `bag`, `y` and `test_fold` (repeats × bags).
`speed` needs benchmarks/requirements.txt.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from slidegate.api import fit_bags
from slidegate.features.bags import StoredBag, write_bag
from slidegate.models.interface import Blueprint
from slidegate.runtime.hardware import best_device, has_fast_bfloat16
from slidegate.study.loading import load_study
from slidegate.study.setup import PRESETS
from slidegate.training.examples import Examples
from slidegate.training.loop import Trainer

MODEL = {"name": "multi_attention", "width": 128}
TRAINING = {"epochs": 30, "batch_size": 8, "learning_rate": 1e-3, "feature_dropout": 0.1}
TRAINING |= {"tolerance": None}
BAGS, TILES, FEATURES, FOLDS = 101, 5000, 1280, 3


def correct_in_fold(path: Path, repeat: int, fold: int) -> tuple[int, int]:
    """How many test bags the model gets right, and how many logistic regression does."""
    torch.set_num_threads(1)
    data = np.load(path)
    instances, owners, labels = data["X"], data["bag"], data["y"]
    bags = [instances[owners == bag] for bag in np.unique(owners)]
    is_test = data["test_fold"][repeat] == fold
    train, test = ([bags[n] for n in np.flatnonzero(side)] for side in (~is_test, is_test))
    fitted = fit_bags(train, labels[~is_test], model=MODEL, training=TRAINING, validation=0.1)
    means = np.array([bag.mean(axis=0) for bag in bags])
    logistic = make_pipeline(StandardScaler(), LogisticRegressionCV(max_iter=1000))
    baseline = logistic.fit(means[~is_test], labels[~is_test]).predict(means[is_test])
    return (fitted.predict(test) == labels[is_test]).sum(), (baseline == labels[is_test]).sum()


def accuracy(folder: Path, repeats: int) -> None:
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for path in (folder / "musk1.npz", folder / "elephant.npz"):
            folds = np.load(path)["test_fold"][:repeats]
            jobs = [
                [pool.submit(correct_in_fold, path, repeat, fold) for fold in np.unique(own)]
                for repeat, own in enumerate(folds)
            ]
            shares = np.array([[job.result() for job in own] for own in jobs]).sum(1) / len(folds.T)
            for name, own in zip(("multi-attention", "mean + logistic"), shares.T, strict=True):
                print(f"{path.stem:9} {name:16} {own.mean():.3f} ± {own.std():.3f} over repeats")


def our_fold(folder: Path, labels: np.ndarray, parts: list[np.ndarray], epochs: int) -> list[float]:
    """The `lmp1` preset, with its validation and checkpoints. Returns when each epoch ended."""
    study, ends = load_study(PRESETS["lmp1"]), []
    train, validation = (
        Examples(
            [StoredBag(folder / f"{n}.h5") for n in rows],
            {"lmp1": labels[rows]},
            np.arange(len(rows)),
        )
        for rows in parts
    )
    blueprint = Blueprint(
        scheme=study.labels, settings=study.model, features=FEATURES, context=False
    )
    trainer = Trainer(blueprint, study.training.model_copy(update={"epochs": epochs}), train)
    trainer.fit(
        validation,
        checkpoint=folder / "checkpoint.pt",
        on_epoch=lambda _: ends.append(time.perf_counter()),
    )
    (folder / "checkpoint.pt").unlink()
    return ends


def their_fold(folder: Path, _: np.ndarray, parts: list[np.ndarray], epochs: int) -> list[float]:
    """torchmil's data set holds every bag in memory, as float32, after the first epoch."""
    from torchmil.data import collate_fn
    from torchmil.datasets import ProcessedMILDataset
    from torchmil.models import ABMIL
    from torchmil.utils import Trainer

    ends = []

    class Clock:
        def log(self, metrics: dict) -> None:
            if "val/loss" in metrics:
                ends.append(time.perf_counter())

    def loader(rows: np.ndarray) -> torch.utils.data.DataLoader:
        names = [str(row) for row in rows]
        data = ProcessedMILDataset(
            f"{folder}/X/", f"{folder}/Y/", bag_names=names, bag_keys=["X", "Y"]
        )
        return torch.utils.data.DataLoader(data, 1, shuffle=True, collate_fn=collate_fn)

    layer = torch.nn.Sequential(torch.nn.Linear(FEATURES, MODEL["width"]), torch.nn.ReLU())
    model = ABMIL((FEATURES,), feat_ext=layer)
    optimiser = torch.optim.Adam(model.parameters(), 1e-4)
    options = {"device": best_device().type, "disable_pbar": True, "verbose": False}
    trainer = Trainer(model, optimiser, logger=Clock(), **options)
    for metric in trainer.metrics_dict.values():
        metric.to(best_device())
    trainer.train(epochs, *map(loader, parts))
    return ends


def speed(epochs: int) -> None:
    device, random = best_device(), np.random.default_rng(0)
    print(f"{device}, {torch.get_num_threads()} threads, bfloat16: {has_fast_bfloat16(device)}")
    labels, fold_of = (np.arange(BAGS) % 4 == 0).astype(np.int64), np.arange(BAGS) % FOLDS
    pool = random.random((2 * TILES, FEATURES), np.float32).astype(np.float16)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in "XY":
            (folder / name).mkdir()
        for number, size in enumerate(random.integers(TILES // 2, 3 * TILES // 2, BAGS)):
            write_bag(folder / f"{number}.h5", {"features": pool[number : number + size]}, {})
            np.save(folder / f"X/{number}.npy", pool[number : number + size].astype(np.float32))
            np.save(folder / f"Y/{number}.npy", np.float32(labels[number]))
        an_epoch = {}
        for name, run in (("slidegate", our_fold), ("torchmil", their_fold)):
            started, spans = time.perf_counter(), []
            for fold in range(FOLDS):
                parts = np.split(np.flatnonzero(fold_of != fold), [52])
                spans += np.diff(run(folder, labels, parts, epochs)).tolist()
            an_epoch[name], total = np.median(spans), time.perf_counter() - started
            print(
                f"{name:10} {an_epoch[name]:.3f} s an epoch; {total:.1f} s for {FOLDS} × {epochs}"
            )
    print(f"ratio: {an_epoch['torchmil'] / an_epoch['slidegate']:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "speed"])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=20)
    arguments = parser.parse_args()
    if arguments.what == "speed":
        speed(arguments.epochs)
    else:
        accuracy(arguments.folder, arguments.repeats)


if __name__ == "__main__":
    main()
