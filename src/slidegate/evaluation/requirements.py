"""What a rule takes on the patients at hand, worked out before any model is trained."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from slidegate.cohorts.findings import Requirement
from slidegate.evaluation.bounds import clopper_pearson
from slidegate.evaluation.gate import judge_rule
from slidegate.evaluation.metrics import Integers, Scored
from slidegate.evaluation.verdict import RuleResult
from slidegate.study.rules import Rule

_PERFECT_SIGNAL = 20.0
_HALVINGS = 12


def requirement(
    rule: Rule, truth: Integers, strata: NDArray[Any] | None, classes: Sequence[str]
) -> Requirement:
    """Return the least that passes the rule at a first attempt. `truth` has class numbers."""
    noise = _even_noise(truth, len(classes))

    def judged(signal: float) -> RuleResult:
        evidence = signal * np.eye(len(classes))[truth] + noise
        chances = special.softmax(signal * evidence, axis=1)
        return judge_rule(rule, Scored(truth, chances, evidence.argmax(axis=1), strata), classes)

    if (passing := judged(_PERFECT_SIGNAL)).outcome != "pass":
        takes = f"more than a perfect model could show on its {len(truth)} patients"
        return Requirement(rule=str(rule), takes=takes, can_pass=False)
    if counted := _patients_counted(rule, truth, classes):
        right = next(n for n in range(counted + 1) if rule.allows(clopper_pearson(n, counted)))
        whose = f" ({', '.join(rule.needed(classes))})" * (rule.metric != "accuracy")
        return Requirement(
            rule=str(rule), takes=f"{right} of {counted} patients{whose} called right"
        )
    low, high = 0.0, _PERFECT_SIGNAL
    for _ in range(_HALVINGS):
        if (result := judged(middle := (low + high) / 2)).outcome == "pass":
            high, passing = middle, result
        else:
            low = middle
    takes = f"an estimate of about {passing.estimate:.2f} on {len(truth)} patients"
    return Requirement(rule=str(rule), takes=takes)


def _patients_counted(rule: Rule, truth: Integers, classes: Sequence[str]) -> int:
    """For a metric that is one share of patients, how many it counts. For any other, 0."""
    if rule.metric == "accuracy":
        return len(truth)
    if rule.metric in {"sensitivity", "specificity"} and rule.target(classes):
        return int(np.isin(np.array(classes)[truth], rule.needed(classes)).sum())
    return 0


def _even_noise(truth: Integers, classes: int) -> NDArray[np.float64]:
    """Normal quantiles within each class, shuffled: a typical cohort, with no luck in it."""
    random, noise = np.random.default_rng(0), np.zeros((len(truth), classes))
    for number in np.unique(truth):
        size = (truth == number).sum()
        quantiles = special.ndtri((np.arange(size) + 0.5) / size)
        noise[truth == number] = random.permuted(np.tile(quantiles[:, None], classes), axis=0)
    return noise
