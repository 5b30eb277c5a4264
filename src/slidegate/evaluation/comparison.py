"""Compares variants on the same patients."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from slidegate.evaluation.estimates import auroc_samples, estimates, holm, interval, p_value
from slidegate.evaluation.metrics import Floats, metric
from slidegate.evaluation.predictions import Decider, per_patient
from slidegate.evaluation.standings import FOLD_METRICS, Estimate, Spread, Standing
from slidegate.study.schema import stratum_column

_MOST_SUBGROUPS = 40


@dataclass(frozen=True, eq=False)
class Scores:
    """One variant's predictions for one cohort, beside the truth."""

    slides: pd.DataFrame
    patients: pd.DataFrame
    decider: Decider

    @property
    def tasks(self) -> list[str]:
        return list(self.decider.thresholds)

    def aurocs(self, among: pd.Series | None = None) -> dict[str, Floats]:
        """Return each task's AUROC and its bootstrap samples, for all patients or those `among`."""
        patients = (
            self.patients
            if among is None
            else self.patients[self.patients["patient_id"].isin(among)]
        )
        return {task: auroc_samples(patients, self.decider, task) for task in self.tasks}


def standings(variants: Mapping[str, Scores], reference: str) -> list[Standing]:
    """Each variant's AUROCs, and its paired difference from the reference in their mean.

    A mean covers the tasks whose AUROC is defined; a difference, those that both predict.
    """
    base, p_values = variants[reference], {}
    rows: dict[str, dict[str, Any]] = {}
    base_samples = base.aurocs()
    for name, scores in variants.items():
        samples = scores.aurocs()
        rows[name] = {
            "auroc": {task: _estimate(values) for task, values in samples.items()},
            "mean_auroc": _estimate(_mean(samples)),
            "difference": None,
            "over_folds": _over_folds(scores),
        }
        if name == reference:
            continue
        theirs = base_samples
        if set(scores.patients["patient_id"]) != set(base.patients["patient_id"]):
            samples = scores.aurocs(base.patients["patient_id"])
            theirs = base.aurocs(scores.patients["patient_id"])
        difference = _mean(
            {task: samples[task] - theirs[task] for task in samples.keys() & theirs.keys()}
        )
        rows[name]["difference"] = _estimate(difference)
        p_values[name] = np.maximum(p_value(difference), _least_p_value(scores, base))
    corrected = holm(pd.Series(p_values, dtype=float)).dropna().to_dict()
    return [
        Standing(variant=name, p_value=corrected.get(name), **row) for name, row in rows.items()
    ]


def all_metrics(scores: Scores, strata: list[str]) -> pd.DataFrame:
    """Return every metric with its interval, per patient and per slide."""
    levels = {"patient": (scores.patients, strata), "slide": (scores.slides, [])}
    tables = {level: estimates(table, scores.decider, s) for level, (table, s) in levels.items()}
    return pd.concat(tables, names=["level"]).reset_index("level")


def subgroups(scores: Scores, stratum: str) -> list[tuple[str, int, dict[str, Estimate]]]:
    """For the largest groups of slides by one column: its value, its patients and their AUROCs."""
    column, rows = scores.slides[stratum_column(stratum)], []
    for value in column[column != ""].value_counts().index[:_MOST_SUBGROUPS]:
        slides = scores.slides[column == value]
        group = Scores(slides, per_patient(slides, scores.decider), scores.decider)
        rows.append(
            (value, len(group.patients), {t: _estimate(v) for t, v in group.aurocs().items()})
        )
    return rows


def _over_folds(scores: Scores) -> dict[str, dict[str, Spread]]:
    if "fold" not in scores.patients or scores.patients["fold"].nunique() < 2:
        return {}

    def spread(task: str, name: str) -> Spread:
        folds = (
            scores.decider.scored(patients, task) for _, patients in scores.patients.groupby("fold")
        )
        values = np.array([metric(name, scored)[0] for scored in folds])
        defined = not np.isnan(values).any()
        return Spread(mean=values.mean(), deviation=values.std(ddof=1)) if defined else Spread()

    return {task: {name: spread(task, name) for name in FOLD_METRICS} for task in scores.tasks}


def _least_p_value(first: Scores, second: Scores) -> float:
    """What luck alone allows: the chance of dealing the labels out in one of two given ways.

    Resampling a handful of patients can show no spread, which would otherwise read as certainty.
    """
    shared = first.patients[first.patients["patient_id"].isin(second.patients["patient_id"])]
    log_ways = [0.0]
    for task in set(first.tasks) & set(second.tasks):
        sizes = np.bincount(first.decider.scored(shared, task).truth)
        log_ways.append(math.lgamma(sizes.sum() + 1) - sum(math.lgamma(n + 1) for n in sizes))
    return min(2 * math.exp(-max(log_ways)), 1.0)


def _mean(samples: dict[str, Floats]) -> Floats:
    defined = [samples[task] for task in sorted(samples) if not math.isnan(samples[task][0])]
    return np.mean(defined, axis=0) if defined else np.array([math.nan])


def _estimate(samples: Floats) -> Estimate:
    value, low, high = (None if math.isnan(x) else x for x in interval(samples))
    return Estimate(value=value, low=low, high=high)
