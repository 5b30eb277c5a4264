"""Whether a table column, such as the hospital, predicts a task as well as a model does."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from slidegate.evaluation.bounds import target_of
from slidegate.evaluation.metrics import Scored, metric
from slidegate.evaluation.predictions import Decider
from slidegate.study.rules import Rule

_AS_GOOD_WITHIN = 0.02
# Under this AUROC a column tells too little to be called a shortcut.
_TELLING = 0.6


def shortcuts(
    rules: Sequence[Rule],
    patients: Mapping[str, pd.DataFrame],
    decider: Decider,
    columns: Sequence[str],
) -> list[str]:
    """Return a sentence for each column that does about as well as the candidate on a rule's task.

    `patients` has each cohort's truths, strata and predictions.
    """
    sentences = []
    for rule in rules:
        table, classes = patients[rule.cohort], decider.scheme.tasks[rule.task].classes
        target = target_of(rule, classes)
        overall = metric("auroc", decider.scored(table, rule.task), target)[0]
        for column in columns:
            scored = decider.scored(table, rule.task, column)
            alone = auroc_alone(scored, target)
            if alone >= _TELLING and alone >= overall - _AS_GOOD_WITHIN:
                what = " ".join(filter(None, [rule.task, rule.class_name]))
                sentence = (
                    f"On '{rule.cohort}', {column} alone predicts {what} about as well as the "
                    f"candidate, or better: AUROC {alone:.3f} against {overall:.3f}."
                )
                if not math.isnan(within := metric("auroc", scored, target)[0]):
                    sentence += f" Among patients of one {column}, the candidate has {within:.3f}."
                sentences.append(sentence)
    return list(dict.fromkeys(sentences))


def auroc_alone(scored: Scored, target: int | None) -> float:
    """Return the AUROC of scoring each patient by how common the class is in their stratum.

    Each pair of patients is ranked without its own two labels. Otherwise a column with many rare
    values, such as an id, would seem to predict everything.
    """
    assert scored.strata is not None
    names, strata = np.unique(scored.strata, return_inverse=True)
    sizes, areas = np.bincount(strata), []
    for number in scored.targets(target):
        positives = np.bincount(strata[scored.truth == number], minlength=len(names))
        if not 0 < positives.sum() < len(strata):
            return math.nan
        # The left-out patient's place is taken by the cohort's share, which steadies small strata.
        share, negatives = positives.sum() / len(strata), sizes - positives
        of_positive, of_negative = (positives - 1 + share) / sizes, (positives + share) / sizes
        wins = (1 + np.sign(np.subtract.outer(of_positive, of_negative).round(12))) / 2
        np.fill_diagonal(wins, 0.5)
        areas.append(positives @ wins @ negatives / (positives.sum() * negatives.sum()))
    return float(np.mean(areas))
