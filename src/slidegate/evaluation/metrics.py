"""Metrics of one task. Each takes row weights (R, n), so that R resamples cost one call."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

PER_CLASS = ("auroc", "sensitivity", "specificity", "f1")
OVERALL = ("accuracy", "balanced_accuracy", "brier", "calibration_error")
AS_IN_THE_PAPER = ("weighted_sensitivity", "weighted_specificity", "micro_f1", "micro_auroc")
_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Scored:
    """The true and the predicted classes of one task, for n slides or patients."""

    truth: Integers
    """(n,) class numbers"""
    probabilities: Floats
    """(n, classes)"""
    predicted: Integers
    """(n,) class numbers"""
    strata: NDArray[Any] | None = None
    """(n,) If given, AUROC compares only rows of one stratum. Rows with "" are in none."""

    @property
    def classes(self) -> int:
        return int(self.probabilities.shape[1])

    def targets(self, target: int | None) -> list[int]:
        """The classes that a metric averages over: the one named, the second of two, or all."""
        if target is not None:
            return [target]
        return [1] if self.classes == 2 else list(range(self.classes))

    def groups(self) -> list[Integers]:
        """Return the rows of each stratum, or all rows as one group if there are no strata."""
        if self.strata is None:
            return [np.arange(len(self.truth))]
        return [np.flatnonzero(self.strata == name) for name in np.unique(self.strata) if name]

    def with_probabilities(self, constant: Floats, predicted: int) -> Self:
        """Return a copy in which every row has the same probabilities and predicted class."""
        size = len(self.truth)
        return type(self)(
            self.truth, np.tile(constant, (size, 1)), np.full(size, predicted), self.strata
        )


def metric(
    name: str, scored: Scored, target: int | None = None, weights: Floats | None = None
) -> Floats:
    """Return the metric under each row of weights, NaN where it is undefined."""
    weights = np.ones((1, len(scored.truth))) if weights is None else weights
    if np.isnan(scored.probabilities).any():
        return np.full(len(weights), np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        if name in PER_CLASS:
            values = [_of_class(name, scored, c, weights) for c in scored.targets(target)]
            return _mean(values)
        return _overall(name, scored, weights)


def proportion(
    name: str, scored: Scored, target: int
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the rows that are right and the rows that count. For F1 that is the Jaccard index."""
    actual, called = scored.truth == target, scored.predicted == target
    counted = {"sensitivity": actual, "specificity": ~actual, "f1": actual | called}[name]
    return counted & (actual == called), counted


def squared_errors(scored: Scored) -> Floats:
    """Return each row's squared error, halved to lie in 0 to 1 as it does for two classes."""
    gaps = scored.probabilities - np.eye(scored.classes)[scored.truth]
    errors: Floats = np.square(gaps).sum(axis=1) / 2
    return errors


def _mean(rows: list[Floats]) -> Floats:
    mean: Floats = np.mean(rows, axis=0)
    return mean


def _of_class(name: str, scored: Scored, target: int, weights: Floats) -> Floats:
    actual = scored.truth == target
    if name == "auroc":
        scores = scored.probabilities[:, target]
        parts = [_concordance(actual[g], scores[g], weights[:, g]) for g in scored.groups()]
        return _share(sum(parts, start=np.zeros((2, len(weights)))))
    right, counted = proportion(name, scored, target)
    share: Floats = (weights @ right) / (weights @ counted)
    return (
        np.where(weights @ actual > 0, 2 * share / (1 + share), np.nan) if name == "f1" else share
    )


def _overall(name: str, scored: Scored, weights: Floats) -> Floats:
    total: Floats = weights.sum(axis=1)
    correct: NDArray[np.bool_] = scored.truth == scored.predicted
    classes = range(scored.classes)
    match name:
        case "accuracy" | "weighted_sensitivity" | "micro_f1":  # The three are one number.
            return weights @ correct.astype(np.float64) / total
        case "balanced_accuracy":
            return _mean([_of_class("sensitivity", scored, c, weights) for c in classes])
        case "brier":
            return weights @ squared_errors(scored) / total
        case "calibration_error":
            confidence = scored.probabilities.max(axis=1)
            gaps = confidence - (scored.probabilities.argmax(axis=1) == scored.truth)
            bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
            binned: Floats = np.abs((weights * gaps) @ np.eye(_CALIBRATION_BINS)[bins]).sum(axis=1)
            return binned / total
        case "weighted_specificity":
            sizes = [weights @ (scored.truth == c) for c in classes]
            values = [_of_class("specificity", scored, c, weights) for c in classes]
            weighted: Floats = np.multiply(sizes, values).sum(axis=0)
            return weighted / total
        case "micro_auroc":
            actual = np.eye(scored.classes, dtype=bool)[scored.truth].ravel()
            repeated = weights.repeat(scored.classes, axis=1)
            return _share(_concordance(actual, scored.probabilities.ravel(), repeated))
    raise ValueError(f"There is no metric '{name}'.")


def _share(concordance: Floats) -> Floats:
    share: Floats = concordance[0] / concordance[1]
    return share


def _concordance(actual: NDArray[np.bool_], scores: Floats, weights: Floats) -> Floats:
    """(2, R): the weight of positive-negative pairs in the right order, ties half, and of all."""
    if not len(scores):
        return np.zeros((2, len(weights)))
    order = np.argsort(scores)
    starts = np.unique(scores[order], return_index=True)[1]
    ordered = weights[:, order]
    positive = np.add.reduceat(ordered * actual[order], starts, axis=1)
    negative = np.add.reduceat(ordered * ~actual[order], starts, axis=1)
    below = negative.cumsum(axis=1) - negative / 2
    return np.stack([(positive * below).sum(axis=1), positive.sum(axis=1) * negative.sum(axis=1)])
