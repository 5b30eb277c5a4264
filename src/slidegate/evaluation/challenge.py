"""Whether the candidate is no worse than the champion, on the same patients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from slidegate.evaluation.bounds import ALPHA, bound, support, target_of
from slidegate.evaluation.estimates import resampled
from slidegate.evaluation.metrics import Scored, metric
from slidegate.evaluation.operating_point import OTHER_RATE, OperatingPoint
from slidegate.evaluation.predictions import Decider, truth_column
from slidegate.evaluation.verdict import Outcome, RuleResult
from slidegate.study.rules import Rule, too_few

TOLERANCE = 0.01
"""How far the candidate's estimate may fall short of the champion's."""


@dataclass(frozen=True, eq=False)
class Champion:
    """The model now in use, with which a candidate is compared."""

    version: int
    patients: pd.DataFrame
    """Its classes and probabilities by patient id, for those whom it did not learn from."""


def challenge(
    rule: Rule, patients: pd.DataFrame, decider: Decider, champion: Champion, alpha: float
) -> RuleResult | None:
    """Compare the candidate's `patients` with the champion's predictions, on the rule's metric.

    Returns None if the champion does not predict the rule's task.
    """
    if rule.task not in champion.patients.columns:
        return None
    chances, classes = decider.columns(rule.task), decider.scheme.tasks[rule.task].classes
    theirs = champion.patients.reindex(columns=[rule.task, *chances]).dropna(subset=rule.task)
    if not np.allclose(theirs[chances].astype(float).sum(axis=1, skipna=False), 1):
        return RuleResult(
            rule=f"{rule.subject}, gain on version {champion.version}",
            patients=0,
            outcome="insufficient_evidence",
            reason="that version has other classes for this task, so only --force can replace it",
        )
    shared = patients["patient_id"].isin(theirs.index) & (patients[truth_column(rule.task)] != "")
    ours = patients[shared]
    # Only the answers are the champion's, so that both meet the very same truths and strata.
    rival = ours.assign(**theirs.loc[ours["patient_id"]].set_axis(ours.index))
    first, second = (decider.scored(table, rule.task, rule.within) for table in (ours, rival))
    return judge_difference(rule, first, second, classes, champion.version, alpha)


def judge_difference(
    rule: Rule,
    ours: Scored,
    theirs: Scored,
    classes: Sequence[str],
    version: int,
    alpha: float = ALPHA,
) -> RuleResult:
    """Judge whether `ours` is shown to be no worse than `theirs` by more than the rule's margin.

    `theirs` are the predictions of that `version`.
    """
    target, size = target_of(rule, classes), len(ours.truth)
    point = OperatingPoint.of(theirs, rule.metric, target)
    matched = f" at its {OTHER_RATE[rule.metric]}" if point else ""
    name = f"{rule.subject}, gain on version {version}{matched} ≥ −{rule.margin:g}"
    gain, limit = paired_gain(rule.metric, ours, theirs, target, alpha, point)
    outcome: Outcome = "insufficient_evidence"
    if math.isnan(gain):
        reason = "undefined on the patients that both models scored, and neither was trained on"
        return RuleResult(rule=name, patients=size, outcome=outcome, reason=reason)
    if round(gain, 9) < -TOLERANCE:
        outcome = "fail"
        reason = f"the estimate must be −{TOLERANCE:g} or more; the margin is only for its bound"
    elif scarce := too_few(support(rule, ours, classes)):
        reason = scarce
    elif limit < -rule.margin:
        reason = "these patients cannot rule out that it is worse by more than the margin"
    else:
        outcome, reason = "pass", ""
    return RuleResult(
        rule=name,
        patients=size,
        estimate=gain,
        bound=limit,
        confidence=1 - alpha,
        outcome=outcome,
        reason=reason,
    )


def paired_gain(
    name: str,
    ours: Scored,
    theirs: Scored,
    target: int | None,
    alpha: float = ALPHA,
    point: OperatingPoint | None = None,
) -> tuple[float, float]:
    """By how much `ours` is better, and the one-sided lower bound of that.

    The bound joins each model's own margin by their correlation (MOVER). A bootstrap of the
    difference would call two models equal that merely agree on a handful of patients. With a
    `point`, both models are given the thresholds that put them there.
    """
    chunks = list(resampled(pd.Series(range(len(ours.truth)))))
    if point:
        rethresholded = np.hstack([point.rate(ours, w) - point.rate(theirs, w) for w in chunks])
        ours, theirs, target = point.applied_to(ours), point.applied_to(theirs), 1
    samples = np.array(
        [np.hstack([metric(name, scored, target, w) for w in chunks]) for scored in (ours, theirs)]
    )
    first, second = samples[:, 0]
    if math.isnan(first + second):
        return math.nan, math.nan
    gain = float(second - first if name == "brier" else first - second)
    down = abs(first - bound(name, ours, target, alpha=alpha))
    up = abs(second - bound(name, theirs, target, better=True, alpha=alpha))
    covariance = np.cov(samples[:, ~np.isnan(samples).any(axis=0)])
    scale = math.sqrt(covariance[0, 0] * covariance[1, 1])
    correlation = covariance[0, 1] / scale if scale > 1e-12 else 0.0
    # Few patients can agree by luck, so the correlation is taken at its own lower bound.
    correlation = _at_least(correlation, _informative(name, ours, target))
    squared = max(down**2 - 2 * correlation * down * up + up**2, 0)
    if point:  # The thresholds come from these patients too, which adds to the uncertainty.
        added = np.nanvar(rethresholded) - np.nanvar(samples[0] - samples[1])
        squared += special.ndtri(1 - alpha) ** 2 * max(added, 0)
    return gain, gain - math.sqrt(squared)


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
