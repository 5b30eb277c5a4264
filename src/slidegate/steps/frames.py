"""A study's results as data frames. Each function reads the context that `current` yields."""

from typing import Literal

import pandas as pd

from slidegate.cohorts.tables import load_csv
from slidegate.errors import InputError
from slidegate.features.store import OK
from slidegate.steps.context import Context
from slidegate.steps.results import Comparison, Sweep
from slidegate.steps.sweep.ensembles import for_people
from slidegate.steps.sweep.other_tools import others_scores
from slidegate.steps.sweep.scores import lacking_scores, scores_of
from slidegate.steps.sweep.search import chosen
from slidegate.study.variants import FULL

_INDEX_NUMBERS = ["tiles", "damaged_tiles", "lost_to_ink", "lost_to_blur"]


def labels(context: Context) -> pd.DataFrame:
    return _with_gaps(load_csv(context.workspace.labels))


def splits(context: Context) -> pd.DataFrame:
    return load_csv(context.workspace.splits).astype({"fold": int})


def bags(context: Context) -> pd.DataFrame:
    """The feature index, with the `path` of each bag's file."""
    index, root = load_csv(context.workspace.feature_index), context.workspace.features.resolve()
    index[_INDEX_NUMBERS] = index[_INDEX_NUMBERS].apply(pd.to_numeric)
    paths = f"{root}/" + index["features"] + "/" + index["slide_id"] + ".h5"
    return index.assign(path=paths.where(index["status"] == OK))


def predictions(context: Context, level: Literal["patient", "slide"]) -> pd.DataFrame:
    """Every variant's, for the internal test patients and the external cohorts."""
    if level not in ("patient", "slide"):
        raise InputError(f"The level is 'patient' or 'slide', not '{level}'.")
    study, variants = context.study, chosen(context)
    ensembles = [variants[name] for name in Sweep.read(context.workspace).models]
    if lacking := lacking_scores(ensembles, study):
        raise InputError(f"The scores of {lacking[0].name} are damaged. Run 'compare' again.")
    scores = {e.name: scores_of(e, study.named("external")) for e in ensembles}
    scores |= others_scores(scores[FULL], context)
    tables = {
        (cohort, name): own.patients if level == "patient" else for_people(own.slides)
        for name, cohorts in scores.items()
        for cohort, own in cohorts.items()
    }
    if not tables:
        return pd.DataFrame(columns=["cohort", "variant"])
    tables = {key: table.drop(columns="cohort", errors="ignore") for key, table in tables.items()}
    table = pd.concat(tables, names=["cohort", "variant"]).reset_index(["cohort", "variant"])
    return _with_gaps(table.reset_index(drop=True))


def metrics(context: Context) -> pd.DataFrame:
    path = Comparison.path(context.workspace).with_name("metrics.csv")
    if not path.exists():  # The study has neither test patients nor an external cohort.
        return pd.DataFrame()
    texts = dict.fromkeys(["cohort", "variant", "output", "class", "within"], str)
    return pd.read_csv(path, dtype=texts, keep_default_na=False, na_values=[""])


def _with_gaps(table: pd.DataFrame) -> pd.DataFrame:
    """Our files leave an unknown label empty. In a frame it is missing, so that counts skip it."""
    return table.mask(table == "")
