"""A trial: one variant, trained on one fold with one seed. Its folder holds all that it made."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from slidegate.evaluation.predictions import Decider
from slidegate.features.store import FeatureStore
from slidegate.study.base import Section
from slidegate.study.scheme import Scheme
from slidegate.study.user_code import Code
from slidegate.study.variants import Variant


class TrialResult(Section):
    features: int
    context: bool
    categories: list[str]
    """The values that a predictor from one column knows."""
    thresholds: dict[str, list[float]]
    history: list[dict[str, float]]
    best_epoch: int
    worker_checksums: list[str]
    """Of each worker's final weights."""
    started: float
    ended: float

    @property
    def best(self) -> dict[str, float]:
        return self.history[self.best_epoch]


@dataclass(frozen=True, eq=False)
class Trial:
    name: str
    variant_name: str
    variant: Variant
    """Its `training.seed` is this trial's own."""
    fold: int
    scheme: Scheme
    slides: pd.DataFrame
    """The internal slides that have bags: ids, truths, strata and `part`."""
    store: FeatureStore
    folder: Path
    code: Code | None = None
    """The source of a user's own model."""

    @property
    def key(self) -> str:
        return self.folder.name

    def part(self, name: str) -> pd.DataFrame:
        """Its slides for "train", "validation" or "test"."""
        return self.slides[self.slides["part"] == name]

    @property
    def tiles_per_step(self) -> int:
        tiles = self.part("train")["tiles"].astype(int)
        return int(self.variant.training.batch_size_for(len(tiles)) * tiles.mean())

    @property
    def weights(self) -> Path:
        return self.folder / "weights.safetensors"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.pt"

    @property
    def failure(self) -> Path:
        return self.folder / "failure.txt"

    @property
    def result_file(self) -> Path:
        return self.folder / "result.json"

    def result(self) -> TrialResult:
        return TrialResult.model_validate_json(self.result_file.read_bytes())

    def decider(self) -> Decider:
        return Decider(scheme=self.scheme, thresholds=self.result().thresholds)
