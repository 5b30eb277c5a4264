"""The tissue classifier as an MLflow model. MLflow stores this file and runs it to load one."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import ModelSignature, set_model
from mlflow.pyfunc import PythonModel
from mlflow.types import Schema, TensorSpec

from slidegate.backends.pyfunc import save_pyfunc
from slidegate.features.tissue import TISSUE_FILE, TissueCard

_BATCH = 64


class TissueModel(PythonModel):  # type: ignore[misc]
    """Takes RGB tiles (N, size, size, 3), and gives a column of probabilities for each class."""

    def load_context(self, context: Any) -> None:
        from slidegate.features.sorter import TissueSorter

        folder = Path(context.artifacts["model"])
        self._card = TissueCard.read(folder)
        self._sorter = TissueSorter(self._card, folder / TISSUE_FILE, exact=False)

    def predict(self, context: Any, model_input: np.ndarray, params: Any = None) -> pd.DataFrame:
        batches = np.split(model_input, range(_BATCH, len(model_input), _BATCH))
        chances = np.concatenate([self._sorter(batch) for batch in batches])
        return pd.DataFrame(chances, columns=self._card.classes)


def save_tissue_model(folder: Path, target: Path) -> None:
    size = TissueCard.read(folder).size
    tiles = Schema([TensorSpec(np.dtype(np.uint8), (-1, size, size, 3))])
    save_pyfunc(folder, target, Path(__file__), ModelSignature(tiles))


set_model(TissueModel())
