"""Splits patients, or whole hospitals, so that each side has its share of every class."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from slidegate.cohorts.labels import patient_labels
from slidegate.errors import InputError, listing
from slidegate.runtime.files import key_of
from slidegate.study.learning import Split

SPLIT_COLUMNS = ["fold", "patient_id", "part"]


def split_patients(
    slides: pd.DataFrame, tasks: list[str], split: Split, earlier: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return each patient's part (train, validation or test) in each fold, and their `unit`.

    A unit is what stays together: the patient, or their hospital. Those in `earlier`, which has
    `fold`, `unit` and `part`, keep their parts. `slides` has `patient_id`, `hospital` and a column
    per task. Row order does not matter.
    """
    units, counts = units_of(slides, tasks, split)
    needed = max(split.folds, 3) + (split.folds == 2) - (split.folds == 1 and not split.test)
    if len(counts) < needed:
        raise InputError(
            f"This split needs {needed} {split.by}s with labels and slides in the internal "
            f"cohorts, and there are {len(counts)}."
        )
    if split.folds == 1:
        shares = {"train": 1 - split.validation - split.test, "validation": split.validation}
        shares |= {"test": split.test} if split.test else {}
        return as_table(units, [deal(counts, shares, split.seed, placed=parts_in(earlier, 0))])

    tested = {
        unit: str(fold)
        for fold in range(split.folds)
        for unit, part in parts_in(earlier, fold).items()
        if part == "test"
    }
    # With two folds, the other one alone has to fill both training and validation.
    least, equal = 2 if split.folds == 2 else 1, dict.fromkeys(map(str, range(split.folds)), 1.0)
    home = deal(counts, equal, split.seed, least, placed=tested)
    shares = {"train": 1 - split.validation - 1 / split.folds, "validation": split.validation}
    folds = [
        deal(
            counts[home != str(fold)], shares, split.seed + fold + 1, placed=parts_in(earlier, fold)
        )
        for fold in range(split.folds)
    ]
    return as_table(units, folds)


def units_of(
    slides: pd.DataFrame, tasks: list[str], split: Split
) -> tuple[pd.Series, pd.DataFrame]:
    """Return the unit of each patient who has a label, and the counts that `deal` takes."""
    labels = patient_labels(slides, tasks)
    labels = labels[(labels != "").any(axis=1)]
    slides = slides[slides["patient_id"].isin(labels.index)]
    units = _hospitals(slides) if split.by == "hospital" else labels.index.to_series()
    classes = pd.get_dummies(labels.where(labels != ""), dtype=float)
    counts = classes.set_axis(range(1, classes.shape[1] + 1), axis=1).groupby(units).sum()
    counts.insert(0, 0, units.value_counts())
    return units, counts


def parts_in(earlier: pd.DataFrame | None, fold: int) -> dict[str, str]:
    """Return each unit's part in one fold."""
    if earlier is None:
        return {}
    rows = earlier[earlier["fold"].astype(int) == fold]
    return dict(zip(rows["unit"], rows["part"], strict=True))


def as_table(units: pd.Series, folds: list[pd.Series]) -> pd.DataFrame:
    """Each fold has the parts by unit. A unit that it lacks is in its test set."""
    tables = [
        pd.DataFrame({"fold": fold, "part": units.map(parts).fillna("test"), "unit": units})
        for fold, parts in enumerate(folds)
    ]
    return pd.concat(tables).rename_axis("patient_id").reset_index()[[*SPLIT_COLUMNS, "unit"]]


def _hospitals(slides: pd.DataFrame) -> pd.Series:
    by_patient = slides["hospital"].where(slides["hospital"] != "").groupby(slides["patient_id"])
    unclear = by_patient.nunique().loc[lambda count: count != 1]
    if len(unclear):
        raise InputError(
            "A split by hospital needs one hospital for each patient, and "
            f"{listing(unclear.index)} have none or several. Name the column with "
            "`columns: {hospital: HEADER}`."
        )
    return by_patient.first()


def deal(
    counts: pd.DataFrame,
    shares: dict[str, float],
    seed: int,
    least: int = 1,
    placed: Mapping[str, str] | None = None,
) -> pd.Series:
    """Give each unit to the part whose class counts it brings closest to their targets.

    `counts` has a row per unit: its patients, then its patients in each class.
    Units that are `placed` keep their part. Of the others, each part gets enough to have `least`.
    """
    sizes = counts.to_numpy(dtype=float)
    totals = sizes.sum(axis=0).clip(min=1)
    targets = np.outer(np.array(list(shares.values())) / sum(shares.values()), totals)
    luck = np.array([int(key_of(seed, unit), 16) / 16**16 for unit in counts.index])
    # Large units and rare classes go first, while there is still room to balance them.
    order = np.lexsort([luck, -(sizes / totals).max(axis=1) * (1 + luck * (sizes[:, 0] > 1))])

    held, owed = np.zeros_like(targets), np.full(len(shares), least)
    parts = pd.Index(list(shares)).get_indexer(
        counts.index.map(lambda u: (placed or {}).get(u, ""))
    )
    np.add.at(held, parts[parts >= 0], sizes[parts >= 0])
    owed = (owed - np.bincount(parts[parts >= 0], minlength=len(shares))).clip(min=0)
    order = order[parts[order] < 0]
    for dealt, unit in enumerate(order):
        # The growth of each part's chi-square distance from its targets.
        cost = (sizes[unit] * (2 * held + sizes[unit]) / targets).sum(axis=1)
        if len(order) - dealt <= owed.sum():
            cost[owed == 0] = np.inf
        parts[unit] = cost.argmin()
        owed[parts[unit]] = max(owed[parts[unit]] - 1, 0)
        held[parts[unit]] += sizes[unit]
    return pd.Series(np.array(list(shares))[parts], index=counts.index)
