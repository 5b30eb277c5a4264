"""The gate: whether a candidate held up on the external cohorts."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from slidegate.errors import listing
from slidegate.evaluation.bounds import bound, pair_counts
from slidegate.evaluation.estimates import why_undefined
from slidegate.evaluation.metrics import Scored, metric
from slidegate.evaluation.predictions import Decider, per_patient
from slidegate.evaluation.verdict import CohortResult, Outcome, RuleResult, Verdict
from slidegate.study.rules import MIN_PATIENTS, Rule


def judge(
    rules: Sequence[Rule],
    slides: pd.DataFrame,
    decider: Decider,
    *,
    leaks: Sequence[str],
    max_failed_share: float,
) -> Verdict:
    """`slides` has every external slide: cohort, ids, status, truths and, if "ok", predictions."""
    by_cohort = dict(list(slides.groupby("cohort")))
    patients = {n: per_patient(own[own["status"] == "ok"], decider) for n, own in by_cohort.items()}
    cohorts = {
        name: CohortResult(
            slides=len(own),
            patients=own["patient_id"].nunique(),
            scored_patients=len(patients[name]),
            failed=own.loc[own["status"] != "ok", "status"].value_counts().to_dict(),
        )
        for name, own in by_cohort.items()
    }
    classes = {task: decider.scheme.tasks[task].classes for task in decider.outputs.values()}
    scored = [decider.scored(patients[r.cohort], r.task, r.within) for r in rules]
    results = [judge_rule(r, s, classes[r.task]) for r, s in zip(rules, scored, strict=True)]

    problems: list[tuple[Outcome, str]] = []
    if leaks:
        problems.append(("fail", f"The candidate was trained or tuned on {listing(leaks)}."))
    if not cohorts:
        problems.append(("insufficient_evidence", "The study has no external cohort."))
    elif not rules:
        problems.append(("insufficient_evidence", "The study has no gate rule."))
    elif constant := passing_constant(rules, scored, classes):
        problems.append(("insufficient_evidence", f"Always answering {constant} meets every rule."))
    for name in dict.fromkeys(rule.cohort for rule in rules):
        failed, listed = sum(cohorts[name].failed.values()), cohorts[name].slides
        if failed > max_failed_share * listed:
            reason = f"{failed} of {listed} slides of '{name}' failed: over {max_failed_share:.0%}."
            problems.append(("insufficient_evidence", reason))

    outcomes = [outcome for outcome, _ in problems] + [result.outcome for result in results]
    reasons = [reason for _, reason in problems]
    return Verdict(outcome=_worst(outcomes), rules=results, reasons=reasons, cohorts=cohorts)


def judge_rule(rule: Rule, scored: Scored, classes: Sequence[str]) -> RuleResult:
    target = _target(rule, classes)
    estimate = float(metric(rule.metric, scored, target)[0])
    result = {"rule": str(rule), "patients": len(scored.truth)}
    if math.isnan(estimate):
        reason = f"undefined: {why_undefined(scored, classes)}"
        return RuleResult(**result, outcome="insufficient_evidence", reason=reason)

    limit, support = bound(rule.metric, scored, target), _support(rule, scored, classes)
    if not rule.allows(estimate):
        outcome, reason = "fail", "the estimate misses the limit"
    elif support < MIN_PATIENTS:
        outcome = "insufficient_evidence"
        reason = f"a class that it needs has {support} of the {MIN_PATIENTS} patients required"
    elif not rule.allows(limit):
        outcome, reason = (
            "insufficient_evidence",
            "the estimate meets the limit, its bound does not",
        )
    else:
        outcome, reason = "pass", ""
    return RuleResult(**result, estimate=estimate, bound=limit, outcome=outcome, reason=reason)


def passing_constant(
    rules: Sequence[Rule], scored: Sequence[Scored], classes: Mapping[str, Sequence[str]]
) -> str:
    """Describe an answer that ignores the slide and meets every rule; "" if there is none."""
    answers = []
    for task in dict.fromkeys(rule.task for rule in rules):
        own = [(r, s) for r, s in zip(rules, scored, strict=True) if r.task == task]
        size = len(classes[task])
        # No constant has a better Brier score on a cohort than that cohort's class shares.
        shares = [np.bincount(s.truth, minlength=size) / max(len(s.truth), 1) for _, s in own]
        for number, name in enumerate(classes[task]):
            if any(
                all(
                    r.allows(
                        metric(
                            r.metric, s.with_probabilities(p, number), _target(r, classes[task])
                        )[0]
                    )
                    for r, s in own
                )
                for p in [*shares, np.mean(shares, axis=0)]
            ):
                answers.append(f"{task} {name}")
                break
        else:
            return ""
    return " and ".join(answers)


def _support(rule: Rule, scored: Scored, classes: Sequence[str]) -> int:
    if rule.within:  # Only patients who have someone to be compared with count.
        targets = scored.targets(_target(rule, classes))
        return int(min(side.sum() for c in targets for side in pair_counts(scored, c)))
    sizes = np.bincount(scored.truth, minlength=len(classes)).tolist()
    return rule.support(dict(zip(classes, sizes, strict=True)))


def _target(rule: Rule, classes: Sequence[str]) -> int | None:
    return None if rule.class_name is None else classes.index(rule.class_name)


def _worst(outcomes: Iterable[Outcome]) -> Outcome:
    return max(outcomes, key=["pass", "insufficient_evidence", "fail"].index)
