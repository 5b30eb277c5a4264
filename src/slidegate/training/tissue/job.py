"""What one tissue classifier is trained from, and what its folder then holds."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from slidegate.features.recipes import PinnedEncoder
from slidegate.study.base import Section
from slidegate.study.tiles import Tiles
from slidegate.study.tissue import TissueTraining

ACTIVITY = "Tissue classifier"


class TissueRecord(Section):
    history: list[dict[str, float]]
    best_epoch: int
    confusion: list[list[int]]
    """Test patches by true class, then by predicted class."""
    started: float
    ended: float


@dataclass(frozen=True, eq=False)
class TissueJob:
    patches: pd.DataFrame
    """A row per patch: file, class, mpp and part."""
    backbone: PinnedEncoder
    backbone_weights: Path
    tiles: Tiles
    settings: TissueTraining
    folder: Path

    @property
    def classes(self) -> list[str]:
        return sorted(self.patches["class"].unique())

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.pt"

    @property
    def failure(self) -> Path:
        return self.folder / "failure.txt"

    @property
    def record_file(self) -> Path:
        return self.folder / "result.json"

    def record(self) -> TissueRecord:
        return TissueRecord.model_validate_json(self.record_file.read_bytes())
