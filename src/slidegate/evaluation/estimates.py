"""Metrics with intervals that resample patients, and paired differences between models."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from slidegate.evaluation.metrics import AS_IN_THE_PAPER, OVERALL, PER_CLASS, Floats, Scored, metric
from slidegate.evaluation.predictions import Decider, truth_column
from slidegate.evaluation.standings import Estimate

RESAMPLES = 1000
ESTIMATE_COLUMNS = ["output", "metric", "class", "within", "n", "value", "low", "high", "note"]
_WEIGHTS_AT_ONCE = 4_000_000


def resampled(patients: pd.Series) -> Iterator[Floats]:
    """Yield chunks of row weights: all ones, then one row per bootstrap sample of patients.

    The same patients always give the same samples, which makes comparisons paired.
    """
    numbers, names = pd.factorize(patients, sort=True)
    yield np.ones((1, len(numbers)))
    random, size = np.random.default_rng(0), len(names)
    chunk = max(_WEIGHTS_AT_ONCE // max(len(numbers), 1), 1)
    for start in range(0, RESAMPLES if size else 0, chunk):
        rows = min(chunk, RESAMPLES - start)
        draws = random.integers(size, size=(rows, size)) + size * np.arange(rows)[:, None]
        yield (
            np.bincount(draws.ravel(), minlength=rows * size)
            .reshape(rows, size)[:, numbers]
            .astype(float)
        )


def estimates(table: pd.DataFrame, decider: Decider, strata: Sequence[str] = ()) -> pd.DataFrame:
    """Return every metric of every output, with its 95% interval or the reason it is undefined."""
    rows = []
    for output, task in decider.outputs.items():
        classes = decider.scheme.tasks[task].classes
        wanted: list[tuple[str, int | None, str | None]] = [
            *((name, None, None) for name in (*PER_CLASS, *OVERALL, *AS_IN_THE_PAPER)),
            *((name, number, None) for name in PER_CLASS for number in range(len(classes))),
            *(("auroc", None, within) for within in strata),
        ]
        scored = {within: decider.scored(table, output, within) for within in (None, *strata)}
        patients = table.loc[table[truth_column(task)] != "", "patient_id"]
        chunks = [
            [metric(n, scored[w], t, weights) for n, t, w in wanted]
            for weights in resampled(patients)
        ]
        for (name, target, within), values in zip(wanted, np.hstack(chunks), strict=True):
            undefined = math.isnan(values[0])
            note = why_undefined(scored[within], classes, target, name) if undefined else ""
            class_name = "" if target is None else classes[target]
            rows.append(
                (output, name, class_name, within or "", len(patients), *interval(values), note)
            )
    return pd.DataFrame(rows, columns=ESTIMATE_COLUMNS)


def in_words(row: Mapping[str, Any]) -> str:
    """Format a row of `estimates` as text for a table's cell."""
    if row["note"]:
        return f"undefined: {row['note']}"
    return str(Estimate(**{k: row[k] for k in ("value", "low", "high") if not pd.isna(row[k])}))


def auroc_samples(table: pd.DataFrame, decider: Decider, output: str) -> Floats:
    """The AUROC, then its bootstrap samples. All outputs share those, so they can be averaged."""
    known = (table[truth_column(decider.outputs[output])] != "").to_numpy()
    scored = decider.scored(table, output)
    return np.hstack(
        [metric("auroc", scored, None, w[:, known]) for w in resampled(table["patient_id"])]
    )


def interval(values: Floats) -> tuple[float, float, float]:
    """The estimate, which comes first, and the central 95% of the samples that are defined."""
    samples = values[1:][~np.isnan(values[1:])]
    if math.isnan(values[0]) or not len(samples):
        return float(values[0]), math.nan, math.nan
    low, high = np.percentile(samples, [2.5, 97.5])
    return float(values[0]), float(low), float(high)


def p_value(differences: Floats) -> float:
    """Return the two-sided p-value of a difference, given it and then its bootstrap samples.

    It comes from their standard error or, if they have no spread, from their number.
    """
    samples = differences[1:][~np.isnan(differences[1:])]
    if math.isnan(differences[0]) or len(samples) < 2:
        return math.nan
    spread = samples.std(ddof=1)
    if spread < 1e-12:
        return 1.0 if abs(differences[0]) < 1e-12 else 1 / RESAMPLES
    return float(2 * special.ndtr(-abs(differences[0]) / spread))


def holm(p_values: pd.Series) -> pd.Series:
    """Correct p-values for multiple testing, by Holm's method."""
    ordered = p_values.dropna().sort_values()
    return (ordered * np.arange(len(ordered), 0, -1)).cummax().clip(upper=1).reindex(p_values.index)


def why_undefined(
    scored: Scored, classes: Sequence[str], target: int | None = None, name: str = ""
) -> str:
    """The reason why the metric `name`, of one class or of all, has no value."""
    if not len(scored.truth):
        return "no label is known"
    if np.isnan(scored.probabilities).any():
        return "some predictions are not numbers"
    needed = scored.targets(target) if name in PER_CLASS else range(len(classes))
    absent = [classes[number] for number in needed if number not in scored.truth]
    if absent and name != "specificity":
        return f"no patient is {' or '.join(absent)}"
    if len(present := np.unique(scored.truth)) == 1:
        return f"every patient is {classes[present[0]]}"
    return "no stratum holds both sides"
