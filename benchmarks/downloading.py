"""Time `fetch` against downloading each file in turn and then reading it back for its checksum.

Run: python benchmarks/downloading.py [--slides 8] [--megabytes 64] [--workers 4]

The server is a separate process on loopback, so this measures hashing and writing, not a network.
Only `fetch` waits for the disk (fsync).
"""

import argparse
import hashlib
import multiprocessing
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests

from slidegate.downloads.plan import Checksum, DownloadPlan, PlannedSlide, RemoteFile
from slidegate.downloads.transfer import download
from slidegate.runtime.files import file_digest


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


def publish(folder: Path, url: str, count: int, megabytes: int) -> list[RemoteFile]:
    files = []
    for number in range(count):
        name, body = f"{number}.svs", b"II*\0" + os.urandom(megabytes * 10**6)
        (folder / name).write_bytes(body)
        checksum = Checksum("md5", hashlib.md5(body).hexdigest())
        files.append(RemoteFile(f"{url}/{name}", name, len(body), checksum))
    os.sync()
    return files


def baseline(files: list[RemoteFile], folder: Path) -> None:
    folder.mkdir()
    for file in files:
        with requests.get(file.url, stream=True) as reply, (folder / file.name).open("wb") as out:
            shutil.copyfileobj(reply.raw, out, 1 << 20)
        assert Checksum("md5", file_digest(folder / file.name, "md5")) == file.checksum


def fetch(files: list[RemoteFile], folder: Path, workers: int) -> None:
    plan = DownloadPlan([PlannedSlide(file.name, file.name, (file,)) for file in files])
    outcomes = download(plan, folder, workers=workers, on_bytes=lambda _: None)
    assert {outcome.status for outcome in outcomes} == {"downloaded"}


def compare(methods: dict[str, Callable[[Path], None]], folder: Path, repeats: int) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in methods}
    for _ in range(repeats):
        for name, method in methods.items():
            start = time.perf_counter()
            method(folder)
            seconds[name].append(time.perf_counter() - start)
            shutil.rmtree(folder)
    for name, runs in seconds.items():
        median = statistics.median(runs)
        ratio = statistics.median(seconds["baseline"]) / median
        print(f"{name:18} {median:5.2f} s ({min(runs):.2f} to {max(runs):.2f})  {ratio:.2f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"slides": 8, "megabytes": 64, "workers": 4, "repeats": 5}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as root,
        ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=root)) as server,
    ):
        multiprocessing.get_context("fork").Process(
            target=server.serve_forever, daemon=True
        ).start()
        url = f"http://127.0.0.1:{server.server_port}"
        files = publish(Path(root), url, options.slides, options.megabytes)
        methods: dict[str, Callable[[Path], None]] = {"baseline": partial(baseline, files)}
        for workers in (1, options.workers):
            methods[f"fetch, workers={workers}"] = partial(fetch, files, workers=workers)
        compare(methods, Path(root, "copies"), options.repeats)


if __name__ == "__main__":
    main()
