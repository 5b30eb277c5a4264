"""The state of a training run after an epoch, from which it can carry on."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from slidegate.runtime.files import atomic

Metrics = dict[str, float]


@dataclass
class Record:
    """What a run has achieved so far."""

    history: list[Metrics] = field(default_factory=list)
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    parts: Mapping[str, Any]
    """Models and optimisers."""

    def save(self, record: Record) -> None:
        state = {name: part.state_dict() for name, part in self.parts.items()}
        with atomic(self.path) as temporary:
            torch.save(state | {"record": vars(record)}, temporary)

    def restore(self, device: torch.device) -> Record:
        """Load the parts, if there is a whole file. Otherwise training starts afresh."""
        if not zipfile.is_zipfile(self.path):
            return Record()
        state = torch.load(self.path, map_location=device, weights_only=True)
        for name, part in self.parts.items():
            part.load_state_dict(state[name])
        return Record(**state["record"])
