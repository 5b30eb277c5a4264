"""The slides that a model learns from or is scored on, and their batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from slidegate.features.bags import Bag, at_magnification
from slidegate.models.batch import Batch
from slidegate.runtime.hardware import sent_to
from slidegate.runtime.threads import map_ahead

# Tiles in one forward pass. A step with more adds up the gradients of several passes.
_TILES_PER_PASS = {"cpu": 2500, "cuda": 16000}

Numbers = NDArray[np.int64]


class BagSource(Protocol):
    """A bag on disk or in memory. Its length is its number of tiles."""

    def __len__(self) -> int: ...

    def load(self, view: int = 0) -> Bag: ...


@dataclass(frozen=True)
class HeldBag:
    """A bag that is already in memory."""

    bag: Bag

    def __len__(self) -> int:
        return len(self.bag.features)

    def load(self, view: int = 0) -> Bag:
        return self.bag


@dataclass(frozen=True)
class Examples:
    """Bags with their labels and patients."""

    bags: Sequence[BagSource]
    labels: dict[str, Numbers]
    """For each task: a class number per bag, NO_LABEL where unknown."""
    patients: Numbers
    """For each bag: its patient's number, counted from 0."""
    magnification: str = "both"

    def __len__(self) -> int:
        return len(self.bags)

    def load(self, row: int, view: int = 0) -> Bag:
        return at_magnification(self.bags[row].load(view), self.magnification)

    def patient_labels(self) -> dict[str, Numbers]:
        """Return, for each task, a class number per patient."""
        merged = {task: np.full(self.patients.max() + 1, -1) for task in self.labels}
        for task, labels in self.labels.items():
            np.maximum.at(merged[task], self.patients, labels)
        return merged

    def passes(self, rows: Iterable[int], device: torch.device) -> list[list[int]]:
        """Group rows, in order, into passes of bounded size."""
        groups: list[list[int]] = []
        room = 0
        for row in rows:
            if len(self.bags[row]) > room:
                groups.append([])
                room = _TILES_PER_PASS[device.type]
            groups[-1].append(row)
            room -= len(self.bags[row])
        return groups

    def batches(
        self, passes: Iterable[list[int]], device: torch.device, views: Numbers | None = None
    ) -> Iterator[tuple[Batch, dict[str, Tensor]]]:
        """Yield each pass's bags and labels on the device, reading the next ones meanwhile."""

        def collate(rows: list[int]) -> tuple[Batch, Tensor]:
            bags = [self.load(row, 0 if views is None else views[row]) for row in rows]
            labels = np.array([labels[rows] for labels in self.labels.values()], dtype=np.int64)
            return Batch.of(bags, pinned=device.type == "cuda"), torch.from_numpy(labels)

        for batch, labels in map_ahead(
            collate, passes, threads=1 + (device.type == "cuda"), ahead=3
        ):
            on_device = sent_to(device, labels)
            yield batch.to(device), dict(zip(self.labels, on_device, strict=True))
