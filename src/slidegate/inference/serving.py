"""A packaged model as MLflow calls it.

The script inside every registered model imports `TableModel` from here, from whichever release is
loaded first. So its name and signatures must not change.
"""

import os
from pathlib import Path

import pandas as pd

from slidegate.cohorts.matching import slide_id_of
from slidegate.errors import InputError
from slidegate.inference.isolated import IsolatedModel, Request
from slidegate.inference.results import slide_table
from slidegate.slides.formats import is_dicom, slide_suffix

ROOT_VARIABLE = "SLIDEGATE_SLIDE_ROOT"
# Set by MLflow's scoring server, after it has loaded the model.
_SERVING_VARIABLE = "_MLFLOW_IS_IN_SERVING_ENVIRONMENT"


class TableModel:
    """Predicts for a table of slide paths, which must lie in the folder that is allowed."""

    def __init__(self, folder: Path) -> None:
        self._model = IsolatedModel(folder)
        self._model.load()

    def predict(self, table: pd.DataFrame, mpp: float | None = None) -> pd.DataFrame:
        """Score the files in the column `slide`, with any `context` and `regions` files."""
        serving, root = _SERVING_VARIABLE in os.environ, os.environ.get(ROOT_VARIABLE)
        # Required in a notebook too: a model cannot tell a notebook from somebody's web server.
        if not root:
            raise InputError(
                f"This model reads no slides until the variable {ROOT_VARIABLE} names the folder "
                "that holds them."
            )

        def locate(name: object) -> Path:
            if not isinstance(name, str) or not name or "\0" in name:
                raise InputError(f"{name!r} is not a path.")
            return _under(Path(root).expanduser(), name)

        def request(slide: object, *others: object) -> Request:
            context, regions = (None if pd.isna(name) else locate(name) for name in others)
            if regions and not regions.is_file():
                raise InputError(f"There is no file of outlines {others[1]!r}.")
            return Request(locate(slide), mpp, context, outline=self._model.card.outline(regions))

        columns = ["slide", "context", "regions"]
        requests = [request(*row) for row in table.reindex(columns=columns).to_numpy()]
        ids, rows = map(slide_id_of, table["slide"]), map(self._model.row, requests)
        answer = slide_table(self._model.card.decider, ids, rows).set_axis(table.index)
        # JSON has no NaN.
        return answer.astype(object).where(answer.notna(), None) if serving else answer


def _under(root: Path, name: str) -> Path:
    """Follow links and `..`. The refusal is the same whether or not a file outside exists."""
    root, path = (Path(os.path.realpath(given)) for given in (root, root / name))
    if not path.is_relative_to(root) or not all(
        Path(os.path.realpath(other)).is_relative_to(root) for other in _read_with(path)
    ):
        raise InputError(f"{name!r} leads outside the folder that this model may read.")
    return path


def _read_with(path: Path) -> list[Path]:
    """What else a reader may open: a DICOM series' folder, or a MRXS file's data."""
    if slide_suffix(path) == ".mrxs":
        folder = path.with_suffix("")
    elif path.is_dir():
        folder = path
    elif is_dicom(path):
        folder = path.parent
    else:
        return []
    return [folder, *folder.glob("*")]
