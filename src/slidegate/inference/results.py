"""The tables that users get: a row per slide, and a row per patient."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from slidegate.evaluation.predictions import Decider
from slidegate.features.store import OK
from slidegate.slides.losses import LOSS_COLUMNS

Row = dict[str, Any]
"""A slide's `status` and `reason` and, if it was scored, its scores."""


def failed(status: str, reason: str) -> Row:
    """Return the row of a slide that could not be scored."""
    return {"status": status, "reason": reason}


def slide_table(decider: Decider, ids: Iterable[str], rows: Iterable[Row]) -> pd.DataFrame:
    """Return a row per slide. Its cells are empty where the slide was not scored."""
    numbers = [column for output in decider.outputs for column in decider.columns(output)]
    kinds = dict.fromkeys(["status", *decider.outputs], "str") | dict.fromkeys(numbers, "float")
    kinds |= {"distance": "float", "unfamiliar": "boolean", "disagrees": "boolean"}
    kinds |= dict.fromkeys(LOSS_COLUMNS, "float") | {"reason": "str"}
    table = pd.DataFrame(list(rows), columns=list(kinds)).astype(kinds)
    table.insert(0, "slide_id", list(ids))
    return table


def patient_table(decider: Decider, slides: pd.DataFrame) -> pd.DataFrame:
    """Decide on the mean probabilities of each patient's scored slides, as the gate does."""
    scored = slides[slides["status"] == OK]
    patients = scored["patient_id"]
    decided = decider.averaged(scored, patients)
    decided["unfamiliar"] = scored["unfamiliar"].groupby(patients).any()
    decided["disagrees"] = disagrees(decider, decided).astype("boolean")
    grouped = (slides["status"] == OK).groupby(slides["patient_id"], sort=False)
    return grouped.agg(slides="size", scored="sum").join(decided).reset_index()


def disagrees(decider: Decider, table: pd.DataFrame) -> pd.Series:
    """Whether a class that the model gives directly is not the one that the rules derive."""
    differs = pd.Series(False, table.index)
    for output, task in decider.outputs.items():
        differs |= (table[output] != table[task]) & (table[output] != "")
    return differs
