"""The gate: whether a candidate held up on the external cohorts."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import optimize

from slidegate.evaluation.bounds import ALPHA, bound, support, target_of
from slidegate.evaluation.challenge import Champion, challenge
from slidegate.evaluation.estimates import why_undefined
from slidegate.evaluation.metrics import Floats, Scored, metric
from slidegate.evaluation.predictions import Decider, per_patient, truth_column
from slidegate.evaluation.shortcuts import shortcuts
from slidegate.evaluation.verdict import CohortResult, Outcome, RuleResult, Verdict
from slidegate.study.rules import Rule, too_few


def judge(
    rules: Sequence[Rule],
    slides: pd.DataFrame,
    decider: Decider,
    *,
    max_failed_share: float,
    champion: Champion | None = None,
    obstacle: str = "",
    doubts: Sequence[str] = (),
    attempts: Mapping[str, int] | None = None,
    strata: Sequence[str] = (),
) -> Verdict:
    """Return the gate's verdict on a candidate's predictions for the external cohorts.

    `slides` has every external slide: cohort, ids, status, truths and, if "ok", predictions.

    `seen` marks those of patients whom the candidate knows. An `obstacle` is why there can be no
    comparison with the champion, and `doubts` are other reasons against the evidence. `attempts`
    says for each cohort which attempt this is. `strata` names the columns that could be shortcuts.
    """
    slides = _with_checked_predictions(slides, decider)
    names = dict.fromkeys([*sorted(set(slides["cohort"])), *(rule.cohort for rule in rules)])
    by_cohort = {name: slides[slides["cohort"] == name] for name in names}
    patients = {
        n: per_patient(cohort_slides[cohort_slides["status"] == "ok"], decider)
        for n, cohort_slides in by_cohort.items()
    }
    cohorts = {
        name: CohortResult(
            slides=len(cohort_slides),
            patients=cohort_slides["patient_id"].nunique(),
            scored_patients=len(patients[name]),
            failed=cohort_slides.loc[cohort_slides["status"] != "ok", "status"]
            .value_counts()
            .to_dict(),
            attempt=(attempts or {}).get(name, 1),
        )
        for name, cohort_slides in by_cohort.items()
    }
    classes = {task: decider.scheme.tasks[task].classes for task in decider.outputs.values()}
    scored = [decider.scored(patients[r.cohort], r.task, r.within) for r in rules]
    alphas = {name: alpha_of(cohort.attempt) for name, cohort in cohorts.items()}
    results = [
        judge_rule(r, s, classes[r.task], alphas[r.cohort])
        for r, s in zip(rules, scored, strict=True)
    ]

    problems: list[tuple[Outcome, str]] = []
    if leaked := slides.loc[slides["seen"], "patient_id"].nunique():
        # A count and no ids, because the verdict travels with the model.
        reason = f"The candidate was trained or tuned on {leaked} of the external patients"
        problems.append(("fail", f"{reason}. See `seen` in reports/gate/predictions.csv."))
    notes = []
    if champion:
        duels = [
            challenge(r, patients[r.cohort], decider, champion, alphas[r.cohort]) for r in rules
        ]
        results += filter(None, duels)
        if not any(duels):
            obstacle = (
                f"Version {champion.version} answers no rule's task, so it cannot be compared. "
                "If a task was renamed, give it its old name, or use `promote --force`."
            )
        notes += [
            f"Version {champion.version} does not predict {task}, so it is not compared on that."
            for task in dict.fromkeys(r.task for r, d in zip(rules, duels, strict=True) if not d)
        ]
    problems += [("insufficient_evidence", reason) for reason in (obstacle, *doubts) if reason]
    if not cohorts:
        problems.append(("insufficient_evidence", "The study has no external cohort."))
    elif not rules:
        problems.append(("insufficient_evidence", "The study has no gate rule."))
    elif constant := passing_constant(rules, scored, classes):
        problems.append(("insufficient_evidence", f"Always answering {constant} meets every rule."))
    for name in dict.fromkeys(rule.cohort for rule in rules):
        own_rules = [rule for rule in rules if rule.cohort == name]
        gaps = _gaps(name, by_cohort[name], own_rules, classes, max_failed_share)
        problems += [("insufficient_evidence", gap) for gap in gaps]

    outcomes = [outcome for outcome, _ in problems] + [result.outcome for result in results]
    reasons = [reason for _, reason in problems]
    notes += [
        f"This is candidate {cohorts[name].attempt} on the patients of '{name}' since the last "
        f"pass, so its bounds there are at {100 * (1 - alphas[name]):.4g}%."
        for name in dict.fromkeys(rule.cohort for rule in rules)
        if cohorts[name].attempt > 1
    ]
    notes += shortcuts(rules, patients, decider, strata)
    return Verdict(
        outcome=_worst(outcomes), rules=results, reasons=reasons, cohorts=cohorts, notes=notes
    )


def alpha_of(attempt: int) -> float:
    """Return the chance of overstating that a bound may have. Each attempt is a chance of luck."""
    return ALPHA / attempt


def judge_rule(
    rule: Rule, scored: Scored, classes: Sequence[str], alpha: float = ALPHA
) -> RuleResult:
    """Judge one rule. It passes only if the estimate and its bound both meet the limit."""
    target, patients = target_of(rule, classes), len(scored.truth)
    estimate = float(metric(rule.metric, scored, target)[0])
    outcome: Outcome = "insufficient_evidence"
    if math.isnan(estimate):
        reason = f"undefined: {why_undefined(scored, classes, target, rule.metric)}"
        return RuleResult(rule=str(rule), patients=patients, outcome=outcome, reason=reason)

    limit, fewest = bound(rule.metric, scored, target, alpha=alpha), support(rule, scored, classes)
    if not rule.allows(estimate):
        outcome, reason = "fail", "the estimate misses the limit"
    elif scarce := too_few(fewest):
        reason = scarce
    elif not rule.allows(limit):
        reason = "the estimate meets the limit, its bound does not"
    else:
        outcome, reason = "pass", ""
    return RuleResult(
        rule=str(rule),
        patients=patients,
        estimate=estimate,
        bound=limit,
        confidence=1 - alpha,
        outcome=outcome,
        reason=reason,
    )


def passing_constant(
    rules: Sequence[Rule], scored: Sequence[Scored], classes: Mapping[str, Sequence[str]]
) -> str:
    """Describe an answer that ignores the slide and meets every rule; "" if there is none."""
    answers = []
    for task in dict.fromkeys(rule.task for rule in rules):
        task_rules = [(r, s) for r, s in zip(rules, scored, strict=True) if r.task == task]
        probabilities = _best_constant(task_rules, len(classes[task]))
        for number, name in enumerate(classes[task]):
            constants = [(r, s.with_probabilities(probabilities, number)) for r, s in task_rules]
            if all(
                r.allows(metric(r.metric, s, target_of(r, classes[task]))[0]) for r, s in constants
            ):
                answers.append(f"{task} {name}")
                break
        else:
            return ""
    return " and ".join(answers)


def _best_constant(task_rules: Sequence[tuple[Rule, Scored]], size: int) -> Floats:
    """The probabilities that leave the most room under the tightest Brier rule.

    No other rule can tell one constant's probabilities from another's.
    """
    briers = [(r.at_most, s.truth) for r, s in task_rules if r.at_most is not None and len(s.truth)]
    if not briers:
        return np.full(size, 1 / size)
    limits = np.array([limit for limit, _ in briers])
    shares = np.array([np.bincount(truth, minlength=size) / len(truth) for _, truth in briers])

    def room(point: Floats) -> Floats:
        constant, least = point[:-1], point[-1]
        left: Floats = limits - (1 + constant @ constant - 2 * shares @ constant) / 2 - least
        return left

    start, constraint = np.append(shares.mean(axis=0), -1), {"type": "ineq", "fun": room}
    best: Floats = optimize.minimize(lambda p: -p[-1], start, constraints=constraint, tol=1e-12).x
    return best[:-1]


def _with_checked_predictions(slides: pd.DataFrame, decider: Decider) -> pd.DataFrame:
    """A slide without finite probabilities has failed: they would read as the first class."""
    columns = [column for task in decider.thresholds for column in decider.columns(task)]
    numbers = slides.reindex(columns=columns).astype(float)
    broken = (slides["status"] == "ok") & ~np.isfinite(numbers).all(axis=1)
    return slides.assign(**numbers, status=slides["status"].mask(broken, "no_prediction"))


def _gaps(
    name: str,
    slides: pd.DataFrame,
    rules: Sequence[Rule],
    classes: Mapping[str, Sequence[str]],
    most: float,
) -> list[str]:
    """Say where too much lacks a prediction: in the cohort, or in a class that a rule needs."""
    if slides.empty:
        return [f"The cohort '{name}' has no slides."]
    if gap := _too_incomplete(f"of '{name}'", slides, most):
        return [gap]
    needed = dict.fromkeys((r.task, c) for r in rules for c in r.needed(classes[r.task]))
    gaps = (
        _too_incomplete(
            f"of '{name}' with {task} {c}", slides[slides[truth_column(task)] == c], most
        )
        for task, c in needed
    )
    return list(filter(None, gaps))


def _too_incomplete(whose: str, slides: pd.DataFrame, most: float) -> str:
    failed = slides["status"] != "ok"
    # Rules are per patient, and a few slides can be all that many patients have.
    lost = failed.groupby(slides["patient_id"]).all()
    if failed.mean() > most:
        return f"{failed.sum()} of {len(failed)} slides {whose} failed: over {most:.0%}."
    if lost.mean() > most:
        return f"{lost.sum()} of {len(lost)} patients {whose} went unscored: over {most:.0%}."
    return ""


def _worst(outcomes: Iterable[Outcome]) -> Outcome:
    return max(outcomes, key=["pass", "insufficient_evidence", "fail"].index)
