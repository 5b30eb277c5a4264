"""Splits patients, or whole hospitals, so that each side has its share of every class."""

import numpy as np
import pandas as pd

from slidegate.cohorts.labels import patient_labels
from slidegate.errors import InputError, listing
from slidegate.runtime.files import key_of
from slidegate.study.learning import Split

SPLIT_COLUMNS = ["fold", "patient_id", "part"]


def split_patients(slides: pd.DataFrame, tasks: list[str], split: Split) -> pd.DataFrame:
    """Return each patient's part (train, validation or test) in each fold.

    `slides` has `patient_id`, `hospital` and a column per task. Row order does not matter.
    """
    labels = patient_labels(slides, tasks)
    labels = labels[(labels != "").any(axis=1)]
    slides = slides[slides["patient_id"].isin(labels.index)]
    units = _hospitals(slides) if split.by == "hospital" else labels.index.to_series()
    classes = pd.get_dummies(labels.where(labels != ""), dtype=float)
    counts = classes.set_axis(range(1, classes.shape[1] + 1), axis=1).groupby(units).sum()
    counts.insert(0, 0, units.value_counts())

    needed = max(split.folds, 3) + (split.folds == 2) - (split.folds == 1 and not split.test)
    if len(counts) < needed:
        raise InputError(
            f"This split needs {needed} {split.by}s with labels and slides in the internal "
            f"cohorts, and there are {len(counts)}."
        )
    if split.folds == 1:
        shares = {"train": 1 - split.validation - split.test, "validation": split.validation}
        folds = [deal(counts, shares | ({"test": split.test} if split.test else {}), split.seed)]
    else:
        # With two folds, the other one alone has to fill both training and validation.
        least = 2 if split.folds == 2 else 1
        home = deal(counts, dict.fromkeys(map(str, range(split.folds)), 1.0), split.seed, least)
        shares = {"train": 1 - split.validation - 1 / split.folds, "validation": split.validation}
        folds = [
            deal(counts[home != str(fold)], shares, split.seed + fold + 1)
            for fold in range(split.folds)
        ]
    tables = [
        pd.DataFrame({"fold": fold, "part": units.map(parts).fillna("test")})
        for fold, parts in enumerate(folds)
    ]
    return pd.concat(tables).rename_axis("patient_id").reset_index()[SPLIT_COLUMNS]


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


def deal(counts: pd.DataFrame, shares: dict[str, float], seed: int, least: int = 1) -> pd.Series:
    """Give each unit to the part whose class counts it brings closest to their targets.

    `counts` has a row per unit: its patients, then its patients in each class.
    Each part gets `least` units or more.
    """
    sizes = counts.to_numpy(dtype=float)
    totals = sizes.sum(axis=0).clip(min=1)
    targets = np.outer(np.array(list(shares.values())) / sum(shares.values()), totals)
    luck = np.array([int(key_of(seed, unit), 16) / 16**16 for unit in counts.index])
    # Large units and rare classes go first, while there is still room to balance them.
    order = np.lexsort([luck, -(sizes / totals).max(axis=1) * (1 + luck * (sizes[:, 0] > 1))])

    held, owed = np.zeros_like(targets), np.full(len(shares), least)
    parts = np.empty(len(sizes), dtype=int)
    for dealt, unit in enumerate(order):
        # The growth of each part's chi-square distance from its targets.
        cost = (sizes[unit] * (2 * held + sizes[unit]) / targets).sum(axis=1)
        if len(sizes) - dealt <= owed.sum():
            cost[owed == 0] = np.inf
        parts[unit] = cost.argmin()
        owed[parts[unit]] = max(owed[parts[unit]] - 1, 0)
        held[parts[unit]] += sizes[unit]
    return pd.Series(np.array(list(shares))[parts], index=counts.index)
