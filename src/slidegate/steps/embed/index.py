"""The feature index: for each feature set and row of the labels, the state of its bag."""

from collections.abc import Mapping
from contextlib import suppress

import pandas as pd

from slidegate.cohorts.tables import load_csv
from slidegate.features.store import MISSING, Entry
from slidegate.steps.embed.feature_sets import FeatureSet
from slidegate.study.workspace import Workspace

_ABSENT = Entry(slide_id="", status=MISSING, reason="No file matches this row.")


def index_of(
    entries: Mapping[FeatureSet, Mapping[str, Entry]], cohorts: list[str], workspace: Workspace
) -> pd.DataFrame:
    """Return the index of these cohorts. `entries` has each set's entries by slide id."""
    labels = load_csv(workspace.labels).loc[lambda table: table["cohort"].isin(cohorts)]
    tables = []
    for features, stored in entries.items():
        rows = [vars(stored.get(slide_id, _ABSENT)) for slide_id in labels["slide_id"]]
        table = pd.DataFrame(rows, labels.index).drop(columns=["views", "provenance"])
        table = table.assign(slide_id=labels["slide_id"])
        tables.append(labels[["cohort"]].assign(features=features.key).join(table))
    return pd.concat(tables)


def unreadable_slides(workspace: Workspace) -> pd.DataFrame:
    """Return the stored index's slides that could not be read; none if it is absent or damaged."""
    columns = ["features", "slide_id", "input_key"]
    with suppress(FileNotFoundError, ValueError, KeyError):
        index = load_csv(workspace.feature_index)
        return index.loc[index["status"] == "unreadable", columns]
    return pd.DataFrame(columns=columns)
