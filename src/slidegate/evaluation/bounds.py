"""One-sided confidence bounds that stay honest with few patients. Each row is one patient."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

from slidegate.evaluation.metrics import Floats, Scored, metric, proportion, squared_errors
from slidegate.study.rules import Rule

ALPHA = 0.05
"""The chance that a bound overstates, at a first attempt."""
# With this many patients misranked, the data's variance and the worst case count the same.
_DOUBT = 1.0


def bound(
    name: str,
    scored: Scored,
    target: int | None = None,
    *,
    better: bool = False,
    alpha: float = ALPHA,
) -> float:
    """Return the bound on the worse side: the upper one for the Brier score, else the lower.

    With `better`, the one on the other side.
    """
    size = len(scored.truth)

    def of_share(successes: float, trials: float) -> float:
        if better:
            return 1 - clopper_pearson(trials - successes, trials, alpha)
        return clopper_pearson(successes, trials, alpha)

    if name == "accuracy":
        return of_share((scored.truth == scored.predicted).sum(), size)
    if name == "brier":
        # Errors between 0 and 1 vary no more than successes of the same mean do.
        return 1 - of_share(size - squared_errors(scored).sum(), size)
    targets = scored.targets(target)
    if name == "balanced_accuracy":
        name, targets = "sensitivity", list(range(scored.classes))

    estimates = np.array([metric(name, scored, c)[0] for c in targets])
    if name == "auroc":
        influences = np.array([_influence(scored, c) for c in targets])
        bounds = [
            1 - _newcombe(scored, c, 1 - e, i, alpha)
            if better
            else _newcombe(scored, c, e, i, alpha)
            for c, e, i in zip(targets, estimates, influences, strict=True)
        ]
        correlation = _correlation(influences)
    else:
        bounds = [of_share(*(rows.sum() for rows in proportion(name, scored, c))) for c in targets]
        bounds = [2 * share / (1 + share) for share in bounds] if name == "f1" else bounds
        # Sensitivities rest on different patients. For the others, assume the worst.
        correlation = (
            np.eye(len(targets)) if name == "sensitivity" else np.ones((len(targets),) * 2)
        )
    # A mean of classes combines their margins as it would standard errors (MOVER).
    margins = estimates - bounds
    margin = np.sqrt(margins @ correlation @ margins) / len(targets)
    return float(estimates.mean() + (margin if better else -margin))


def support(rule: Rule, scored: Scored, classes: Sequence[str]) -> int:
    """The size of the smallest group of patients on which the rule rests."""
    if rule.within:  # Only patients who have someone to be compared with count.
        targets = scored.targets(target_of(rule, classes))
        return int(min(side.sum() for c in targets for side in pair_counts(scored, c)))
    sizes = np.bincount(scored.truth, minlength=len(classes)).tolist()
    return rule.support(dict(zip(classes, sizes, strict=True)))


def target_of(rule: Rule, classes: Sequence[str]) -> int | None:
    """Return the number of the class that the rule names, or None if it names none."""
    return None if rule.class_name is None else classes.index(rule.class_name)


def clopper_pearson(successes: float, trials: float, alpha: float = ALPHA) -> float:
    """Return the exact one-sided lower bound of a proportion."""
    return float(special.betaincinv(successes, trials - successes + 1, alpha)) if successes else 0.0


def pair_counts(scored: Scored, target: int) -> tuple[Floats, Floats]:
    """Positives and negatives in each stratum that has both."""
    counts = np.array(
        [np.bincount(scored.truth[g] == target, minlength=2) for g in scored.groups()]
    )
    negatives, positives = counts.reshape(-1, 2)[counts.reshape(-1, 2).all(axis=1)].T
    return positives.astype(float), negatives.astype(float)


def _newcombe(
    scored: Scored, target: int, estimate: float, influence: Floats, alpha: float
) -> float:
    """The lowest AUROC from which the estimate is within z standard errors (Newcombe 2006).

    His variance assumes classes of like spread, so it is scaled up where the data's own is larger.
    Only misranked patients show that spread. While they are few, the variance leans towards the
    largest that any scores can have (Birnbaum and Klose 1957): a proportion's in the smaller class.
    """
    positives, negatives = pair_counts(scored, target)
    pairs, others = positives * negatives, (positives + negatives) / 2 - 1
    fewest = float(pairs.sum() ** 2 / (pairs * np.maximum(positives, negatives)).sum())
    doubt = _DOUBT / (_DOUBT + fewest * min(estimate, 1 - estimate))

    def like_spread(area: float) -> float:
        shape = 1 + others * ((1 - area) / (2 - area) + area / (1 + area))
        return float(area * (1 - area) * (pairs * shape).sum() / pairs.sum() ** 2)

    # Half a step of continuity correction: a step is one pair or, at worst, one patient.
    corrected = estimate - 0.5 * (doubt / fewest + (1 - doubt) / pairs.sum())
    if corrected <= 0:
        return 0.0
    scale = max(1.0, float(influence @ influence) / like_spread(estimate)) if estimate < 1 else 1.0

    def excess(area: float) -> float:
        variance = doubt * area * (1 - area) / fewest + (1 - doubt) * scale * like_spread(area)
        return float(corrected - area - special.ndtri(1 - alpha) * np.sqrt(variance))

    return float(optimize.brentq(excess, 0, corrected))


def _influence(scored: Scored, target: int) -> Floats:
    """Each patient's pull on the AUROC. Their squares add up to DeLong's variance."""
    actual, scores = scored.truth == target, scored.probabilities[:, target]
    won, met = np.zeros(len(actual)), np.zeros(len(actual))
    for group in scored.groups():
        positives, negatives = group[actual[group]], group[~actual[group]]
        for side, other, sign in ((positives, negatives, 1), (negatives, positives, -1)):
            rivals, mine = np.sort(sign * scores[other]), sign * scores[side]
            won[side] = (rivals.searchsorted(mine, "left") + rivals.searchsorted(mine, "right")) / 2
            met[side] = len(other)
    pairs = met.sum() / 2
    sizes = np.where(actual, actual.sum(), (~actual).sum())
    unbiased = np.sqrt(sizes / np.maximum(sizes - 1, 1))
    influence: Floats = (won - met * won.sum() / met.sum()) / pairs * unbiased
    return influence


def _correlation(influences: Floats) -> Floats:
    """Between the classes' AUROCs: never below 0, and 1 where it cannot be estimated."""
    norms = np.linalg.norm(influences, axis=1)
    scale = np.outer(norms, norms)
    products = influences @ influences.T
    correlation: Floats = np.divide(products, scale, out=np.ones_like(scale), where=scale > 0)
    return correlation.clip(0)
