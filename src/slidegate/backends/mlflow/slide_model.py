"""The script that MLflow stores with a model and runs to load it."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class SlideModel(PythonModel):  # type: ignore[misc]
    """Takes a table with a `slide` column of paths, and gives a row of predictions for each."""

    def load_context(self, context: Any) -> None:
        from slidegate.inference.serving import TableModel

        self._model = TableModel(Path(context.artifacts["model"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        from slidegate.errors import InputError

        try:
            return self._model.predict(model_input, (params or {}).get("mpp") or None)
        except InputError as error:
            # A server answers this with the message alone, and anything else with a traceback.
            raise MlflowException.invalid_parameter_value(str(error)) from None


set_model(SlideModel())
