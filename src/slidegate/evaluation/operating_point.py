"""Puts two models at one operating point, since sensitivity and specificity trade off."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from slidegate.evaluation.metrics import Floats, Scored
from slidegate.study.rules import MIN_PATIENTS

OTHER_RATE = {"sensitivity": "specificity", "specificity": "sensitivity"}


@dataclass(frozen=True, eq=False)
class OperatingPoint:
    """The errors that a reference model makes on the side which a rule does not measure.

    For sensitivity, these are its false positives. For specificity, its false negatives.
    """

    target: int
    sign: int
    """Makes a score high where it speaks for the measured side."""
    measured: NDArray[np.bool_]
    """(n,) the patients on whom the rule's rate is measured."""
    mistaken: NDArray[np.bool_]
    """(n,) those of the others whom the reference model gets wrong."""

    @classmethod
    def of(cls, reference: Scored, name: str, target: int | None) -> Self | None:
        """Return None if the metric is no such rate, or too few patients are on the other side."""
        if name not in OTHER_RATE or len(targets := reference.targets(target)) > 1:
            return None
        actual, called = reference.truth == targets[0], reference.predicted == targets[0]
        measured = actual if name == "sensitivity" else ~actual
        if (~measured).sum() < MIN_PATIENTS:
            return None
        sign = 1 if name == "sensitivity" else -1
        return cls(targets[0], sign, measured, ~measured & (actual != called))

    def rate(self, scored: Scored, weights: Floats) -> Floats:
        """Return the model's rate (R,) at this point, found anew for each row of weights."""
        counted = weights * self.measured
        with np.errstate(invalid="ignore"):
            share: Floats = (counted * self._beyond(scored, weights)).sum(1) / counted.sum(1)
        return share

    def applied_to(self, scored: Scored) -> Scored:
        """Return the model's calls at this point, as the class (1) against the rest (0)."""
        beyond = self._beyond(scored, np.ones((1, len(scored.truth))))[0]
        chances = scored.probabilities[:, self.target]
        return Scored(
            (scored.truth == self.target).astype(np.int64),
            np.column_stack([1 - chances, chances]),
            (beyond == (self.sign > 0)).astype(np.int64),
        )

    def _beyond(self, scored: Scored, weights: Floats) -> NDArray[np.bool_]:
        """(R, n): who lies past the laxest threshold that makes no more errors than are allowed."""
        scores = self.sign * scored.probabilities[:, self.target]
        others = np.flatnonzero(~self.measured)
        others = others[np.argsort(-scores[others])]
        let_past = (weights[:, others].cumsum(axis=1) <= (weights @ self.mistaken)[:, None]).sum(1)
        beyond: NDArray[np.bool_] = scores > np.append(scores[others], -np.inf)[let_past, None]
        return beyond
