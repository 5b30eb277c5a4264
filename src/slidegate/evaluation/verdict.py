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
    """One-sided, 95%, on the side of the limit."""
    reason: str = ""


class CohortResult(Section):
    slides: int
    patients: int
    scored_patients: int
    failed: dict[str, int]
    """Slides without a prediction, by status."""


class Verdict(Section):
    outcome: Outcome
    rules: list[RuleResult]
    """The study's own, then the comparison of each with the champion."""
    reasons: list[str]
    """What stands against a pass, apart from the rules."""
    cohorts: dict[str, CohortResult]
    notes: list[str] = []
