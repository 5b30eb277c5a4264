"""The script that MLflow stores with a model and runs to load it."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class SlideModel(PythonModel):  # type: ignore[misc]
    """Takes a table with a `slide` column of paths, and gives a row of predictions for each."""

    def load_context(self, context: Any) -> None:
        from slidegate.inference.predictor import Predictor

        self._predictor = Predictor(Path(context.artifacts["model"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        mpp = (params or {}).get("mpp") or None
        return self._predictor.predict([Path(path) for path in model_input["slide"]], mpp=mpp)


set_model(SlideModel())
