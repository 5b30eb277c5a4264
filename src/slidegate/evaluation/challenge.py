"""Whether the candidate is no worse than the champion, on the same patients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from slidegate.evaluation.bounds import bound, support, target_of
from slidegate.evaluation.estimates import resampled
from slidegate.evaluation.metrics import Scored, metric
from slidegate.evaluation.predictions import Decider, per_patient, truth_column
from slidegate.evaluation.verdict import Outcome, RuleResult
from slidegate.study.rules import MIN_PATIENTS, Rule

TOLERANCE = 0.01
"""How far the candidate's estimate may fall short of the champion's."""


@dataclass(frozen=True, eq=False)
class Champion:
    """The model now in use, with which a candidate is compared."""

    slides: pd.DataFrame
    """Its predictions, for the patients whom it was not trained or tuned on."""
    decider: Decider


def challenge(
    rule: Rule, patients: pd.DataFrame, decider: Decider, champion: Champion
) -> RuleResult | None:
    """Compare the candidate's `patients` with the champion's predictions, on the rule's metric.

    Returns None if the champion does not predict the rule's task.
    """
    if rule.task not in champion.decider.thresholds:
        return None
    slides, classes = champion.slides, decider.scheme.tasks[rule.task].classes
    slides = slides[(slides["cohort"] == rule.cohort) & (slides["status"] == "ok")]
    theirs = per_patient(slides, champion.decider).set_index("patient_id")
    shared = patients["patient_id"].isin(theirs.index) & (patients[truth_column(rule.task)] != "")
    ours = patients[shared]
    # Only the answers are the champion's, so that both meet the very same truths and strata.
    answers = theirs.loc[ours["patient_id"], [rule.task, *decider.columns(rule.task)]]
    rival = ours.assign(**answers.set_axis(ours.index))
    first, second = (decider.scored(table, rule.task, rule.within) for table in (ours, rival))
    return judge_difference(rule, first, second, classes)


def judge_difference(
    rule: Rule, ours: Scored, theirs: Scored, classes: Sequence[str]
) -> RuleResult:
    """Judge whether `ours` is shown to be no worse than `theirs` by more than the rule's margin."""
    name, size = f"{rule.subject}, gain on the champion ≥ −{rule.margin:g}", len(ours.truth)
    gain, limit = paired_gain(rule.metric, ours, theirs, target_of(rule, classes))
    outcome: Outcome = "insufficient_evidence"
    if math.isnan(gain):
        reason = "undefined on the patients that both models scored, and neither was trained on"
        return RuleResult(rule=name, patients=size, outcome=outcome, reason=reason)
    if round(gain, 9) < -TOLERANCE:
        outcome, reason = "fail", f"the candidate is worse than the champion by over {TOLERANCE:g}"
    elif (fewest := support(rule, ours, classes)) < MIN_PATIENTS:
        reason = f"a class that it needs has {fewest} of the {MIN_PATIENTS} patients required"
    elif limit < -rule.margin:
        reason = "these patients cannot rule out that it is worse by more than the margin"
    else:
        outcome, reason = "pass", ""
    return RuleResult(
        rule=name, patients=size, estimate=gain, bound=limit, outcome=outcome, reason=reason
    )


def paired_gain(name: str, ours: Scored, theirs: Scored, target: int | None) -> tuple[float, float]:
    """By how much `ours` is better, and the one-sided 95% lower bound of that.

    The bound joins each model's own margin by their correlation (MOVER). A bootstrap of the
    difference would call two models equal that merely agree on a handful of patients.
    """
    chunks = list(resampled(pd.Series(range(len(ours.truth)))))
    samples = np.array(
        [np.hstack([metric(name, scored, target, w) for w in chunks]) for scored in (ours, theirs)]
    )
    first, second = samples[:, 0]
    if math.isnan(first + second):
        return math.nan, math.nan
    gain = float(second - first if name == "brier" else first - second)
    down = abs(first - bound(name, ours, target))
    up = abs(second - bound(name, theirs, target, better=True))
    covariance = np.cov(samples[:, ~np.isnan(samples).any(axis=0)])
    scale = math.sqrt(covariance[0, 0] * covariance[1, 1])
    correlation = covariance[0, 1] / scale if scale > 1e-12 else 0.0
    # Few patients can agree by luck, so the correlation is taken at its own lower bound.
    correlation = _at_least(correlation, _informative(name, ours, target))
    return gain, gain - math.sqrt(max(down**2 - 2 * correlation * down * up + up**2, 0))


def _informative(name: str, scored: Scored, target: int | None) -> int:
    """The size of the smallest class, on which a metric's spread mostly rests."""
    sizes = np.bincount(scored.truth, minlength=scored.classes)
    if name == "sensitivity":
        return int(sizes[scored.targets(target)].min())
    return int(sizes[sizes > 0].min())


def _at_least(correlation: float, patients: int) -> float:
    """Lower a correlation by one standard error on Fisher's scale. The result is below 1."""
    capped = min(max(correlation, -0.999), 1 - 1 / (patients + 1))
    return math.tanh(math.atanh(capped) - 1 / math.sqrt(max(patients - 3, 1)))
