"""What the gate concludes."""

from typing import Literal

from slidegate.study.base import Section

Outcome = Literal["pass", "fail", "insufficient_evidence"]


class RuleResult(Section):
    rule: str
    outcome: Outcome
    patients: int
    estimate: float | None = None
    bound: float | None = None
    """The one-sided confidence bound, on the side of the rule's limit."""
    confidence: float = 0.95
    """Of that bound. It rises with each attempt."""
    reason: str = ""

    @property
    def bound_in_words(self) -> str:
        """Such as "0.712 (97.5%)"; nothing if there is no bound."""
        return "" if self.bound is None else f"{self.bound:.3f} ({100 * self.confidence:.4g}%)"


class CohortResult(Section):
    slides: int
    patients: int
    scored_patients: int
    failed: dict[str, int]
    """Slides without a prediction, by status."""
    attempt: int = 1
    """How many candidates have been tried on these patients since the last pass, with this one."""


class Verdict(Section):
    outcome: Outcome
    rules: list[RuleResult]
    """The results of the study's rules, then of each one's comparison with the champion."""
    reasons: list[str]
    """What stands against a pass, apart from the rules."""
    cohorts: dict[str, CohortResult]
    notes: list[str] = []
    holds: list[str] = []
    """Why a pass is not promoted until a person gives a reason."""
