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
    """The one-sided 95% confidence bound, on the side of the rule's limit."""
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
    """The results of the study's rules, then of each one's comparison with the champion."""
    reasons: list[str]
    """What stands against a pass, apart from the rules."""
    cohorts: dict[str, CohortResult]
    notes: list[str] = []
