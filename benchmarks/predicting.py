"""From slide to prediction: by the command, the Python API and a server, beside a plain loop.

    python -m benchmarks.predicting TISSUE [--slide NAME] [--limit N]
    python -m benchmarks.predicting TISSUE --memory

The model is an untrained M3C2 of the paper's width on ResNet-50. The plain loop reads the bag's
tiles with OpenSlide and runs both networks in float32; it is given the tiles' places for nothing.

--memory gives the peak of a command with heatmaps, on a slide of 100,000 × 100,000 pixels and over
50,000 tiles. The tiles are 32 px, to be done in minutes; a batch holds as many pixels either way.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import requests
import torch

from benchmarks.embedding import plain_loop
from benchmarks.reading import squares
from benchmarks.slides import benchmark_slide
from slidegate.api import load_model
from slidegate.backends.pyfunc import packaged_in, save_slide_model
from slidegate.features.bags import Bag
from slidegate.features.networks import TileNetwork
from slidegate.features.recipes import pin_encoder
from slidegate.features.store import Extraction
from slidegate.inference.card import ENCODER_FILE
from slidegate.inference.predictor import Predictor
from slidegate.inference.serving import ROOT_VARIABLE
from slidegate.models.classifier import Classifier
from slidegate.models.interface import Blueprint
from slidegate.runtime.hardware import best_device
from slidegate.slides.grid import plan_tiles
from slidegate.slides.opening import open_slide
from slidegate.study.learning import Model
from slidegate.study.scheme import Scheme
from slidegate.study.tiles import Tiles
from slidegate.training.examples import HeldBag
from tests.support.minio import free_port
from tests.support.packages import package

PROGRAMS = Path(sys.executable).parent
STUDY = """\
name: benchmark
labels: who2021-glioma
cohorts: {internal: {role: internal, table: none.csv, slides: none/}}
"""


def build(scratch: Path, tiles: Tiles) -> TileNetwork:
    """Write a study, and a pyfunc to `scratch / "model"`."""
    pinned, weights = pin_encoder("resnet50")
    scheme = Scheme.model_validate("who2021-glioma")
    blueprint = Blueprint(scheme=scheme, settings=Model(width=512), features=1024, context=True)
    familiar = [Bag(np.full((1, 1024), value, np.float16)) for value in range(3)]
    extraction = Extraction(tiles=tiles, encoder=pinned, precision="auto")
    folder = package(scratch / "packaged", [Classifier(blueprint)], familiar, extraction)
    network = TileNetwork(pinned.recipe, weights)
    network.save(folder / ENCODER_FILE)
    save_slide_model(folder, scratch / "model")
    (scratch / "study.yaml").write_text(STUDY)
    return network.to(best_device())


def command(scratch: Path, slide: Path, out: str, *options: str) -> list[str | Path]:
    places = ["--model", scratch / "model", "--out", scratch / out]
    return [PROGRAMS / "slidegate", "predict", scratch, slide, *places, *options]


def timed(title: str, work: Callable[[], object]) -> None:
    started = time.perf_counter()
    work()
    print(f"{title:<44}{time.perf_counter() - started:7.1f} s", flush=True)


def plain(scratch: Path, network: TileNetwork, path: Path, tiles: Tiles) -> None:
    with open_slide(path) as slide:
        plan = plan_tiles(slide, tiles)
    predictor, count = Predictor(packaged_in(scratch / "model")), len(plan.coords)
    print(f"{count:,} tiles in the bag, {plan.tissue_tiles:,} in all the tissue")

    def predict() -> None:
        features = plain_loop(network, path, squares(plan, together=False), 8)[1].astype(np.float16)
        predictor.score({"": HeldBag(Bag(features[:count], features[count:], plan.context_index))})

    timed("plain loop, loaded", predict)


def in_python(scratch: Path, slide: Path) -> None:
    def predict(**options: Path) -> None:
        assert list(model.predict(slide, **options).slides["status"]) == ["ok"]

    with closing(load_model(scratch / "model")) as model:
        timed("Python API, first call", predict)
        timed("Python API, loaded", predict)
        timed("Python API, loaded, with heatmaps", lambda: predict(out=scratch / "api"))


def served(scratch: Path, slide: Path) -> None:
    port = free_port()
    serve = [PROGRAMS / "mlflow", "models", "serve", "-m", scratch / "model", "-p", str(port)]
    paths = {ROOT_VARIABLE: str(slide.parent), "PATH": f"{PROGRAMS}:{os.environ['PATH']}"}

    def wait() -> None:
        while server.poll() is None:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                return
            time.sleep(0.1)

    def ask() -> None:
        question = {"dataframe_records": [{"slide": slide.name}]}
        answer = requests.post(f"http://127.0.0.1:{port}/invocations", json=question, timeout=3600)
        assert answer.json()["predictions"][0]["status"] == "ok"

    arguments = [*serve, "--env-manager", "local", "--timeout", "3600"]
    with subprocess.Popen(arguments, env=os.environ | paths, cwd=scratch) as server:
        try:
            timed("server, start", wait)
            timed("server, first request", ask)
            timed("server, second request", ask)
        finally:
            server.terminate()


def memory(scratch: Path, slide: Path) -> None:
    """The sum of each process's own peak, as the kernel records it."""
    process, peaks = psutil.Popen(command(scratch, slide, "memory")), {}
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess, OSError, IndexError):
            for own in (process, *process.children()):
                status = Path(f"/proc/{own.pid}/status").read_text()
                peaks[own.pid] = 1024 * int(status.split("VmHWM:")[1].split()[0])
        time.sleep(0.02)
    (geojson,) = scratch.glob("memory/heatmaps/*.geojson")
    kinds = [
        own["properties"]["objectType"] for own in json.loads(geojson.read_bytes())["features"]
    ]
    print(f"{kinds.count('tile'):,} tiles: {sum(peaks.values()) / 1e9:.2f} GB at most")
    for path in geojson.parent.iterdir():
        print(f"{path.name}: {path.stat().st_size / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tissue", type=Path)
    parser.add_argument("--slide", default="40x-jpeg-small", help="of benchmarks.slides.RECIPES")
    parser.add_argument("--limit", type=int, default=2500 if torch.cuda.is_available() else 200)
    parser.add_argument("--memory", action="store_true")
    arguments = parser.parse_args()
    slide = benchmark_slide("huge" if arguments.memory else arguments.slide, arguments.tissue)
    tiles = (
        Tiles(size=32, mpp=[3, 6], drop=[]) if arguments.memory else Tiles(limit=arguments.limit)
    )
    with TemporaryDirectory() as folder:
        network = build(scratch := Path(folder), tiles)
        if arguments.memory:
            memory(scratch, slide)
            return
        plain(scratch, network, slide, tiles)
        for option in ("--no-heatmaps", "--heatmaps"):
            words = command(scratch, slide, option, option)
            timed(
                f"command, {option}",
                partial(subprocess.run, words, capture_output=True, check=True),
            )
        in_python(scratch, slide)
        served(scratch, slide)


if __name__ == "__main__":
    main()
