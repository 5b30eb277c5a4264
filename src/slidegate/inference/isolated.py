"""A packaged model in a process of its own, so that a slide that crashes it costs only itself."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from slidegate.inference.card import Card
from slidegate.inference.results import Row, failed
from slidegate.inference.worker import Crashed, Worker
from slidegate.slides.outline_choice import OutlineFile

if TYPE_CHECKING:
    from slidegate.inference.predictor import Examined, Predictor


@dataclass(frozen=True)
class Request:
    path: Path
    mpp: float | None = None
    context: Path | None = None
    """An imported slide's features at the lower magnification."""
    report: Callable[["Examined"], None] | None = None
    """Is given the slide's maps, in the model's process. Without it, none are computed."""
    outline: OutlineFile | None = None


class IsolatedModel:
    def __init__(
        self, folder: Path, encoder_weights: Path | None = None, worker: Worker | None = None
    ) -> None:
        self.folder, self.card = folder.absolute(), Card.read(folder)
        self._encoder_weights, self._worker = encoder_weights, worker
        self._lock = threading.Lock()

    def load(self) -> Worker:
        """Apart from any slide, so that a model that cannot load is not blamed on one."""
        if self._worker is None or not self._worker.alive:
            self._worker = Worker()
        self._worker.call(_load, self.folder, self._encoder_weights)
        return self._worker

    def row(self, request: Request) -> Row:
        with self._lock:
            worker = self.load()
            try:
                return worker.call(_row, self.folder, self._encoder_weights, request)
            except Crashed as crash:
                return failed("unreadable", f"{crash} The file may be damaged, or memory short.")

    def close(self) -> None:
        if self._worker:
            self._worker.close()


def early_worker() -> Worker:
    """It imports PyTorch while the caller looks for the model."""
    return Worker("slidegate.inference.predictor")


@cache
def _predictor(folder: Path, encoder_weights: Path | None) -> "Predictor":
    from slidegate.inference.predictor import Predictor

    return Predictor(folder, encoder_weights)


def _load(folder: Path, encoder_weights: Path | None) -> None:
    _predictor(folder, encoder_weights).prepare()


def _row(folder: Path, encoder_weights: Path | None, request: Request) -> Row:
    examined = _predictor(folder, encoder_weights).examine(
        request.path,
        mpp=request.mpp,
        context=request.context,
        outline=request.outline,
        maps=request.report is not None,
    )
    if request.report:
        request.report(examined)
    return examined.row
