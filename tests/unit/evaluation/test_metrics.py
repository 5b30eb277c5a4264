"""Metrics agree with scikit-learn, under ties and weights."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from slidegate.evaluation.metrics import Scored, metric
from slidegate.evaluation.predictions import per_patient
from tests.unit.evaluation.cohorts import IDH, scored_slides


@st.composite
def cases(draw):
    classes, size = draw(st.integers(2, 4)), draw(st.integers(0, 25))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    truth = np.concatenate([np.arange(classes), random.integers(classes, size=size)])
    counts = random.integers(1, draw(st.sampled_from([2, 4, 1000])), size=(len(truth), classes))
    weights = np.concatenate([np.ones(classes), random.integers(4, size=size)])
    predicted = random.integers(classes, size=len(truth))
    return Scored(truth, counts / counts.sum(axis=1, keepdims=True), predicted), weights


@given(cases())
def test_metrics_of_each_class_and_their_mean(case):
    scored, weights = case
    truth, predicted, options = scored.truth, scored.predicted, {"sample_weight": weights}
    matrices = sk.multilabel_confusion_matrix(truth, predicted, **options)
    expected = {
        "auroc": sk.roc_auc_score(
            np.eye(scored.classes)[truth], scored.probabilities, average=None, **options
        ),
        "sensitivity": sk.recall_score(truth, predicted, average=None, **options),
        "specificity": matrices[:, 0, 0] / matrices[:, 0].sum(axis=1),
        "f1": sk.f1_score(truth, predicted, average=None, **options),
    }
    for name, values in expected.items():
        found = [metric(name, scored, c, weights[None])[0] for c in range(scored.classes)]
        assert found == pytest.approx(values), name
        default = values[1] if scored.classes == 2 else values.mean()
        assert metric(name, scored, None, weights[None])[0] == pytest.approx(default), name
    weighted = np.average(expected["specificity"], weights=np.bincount(truth, weights))
    assert metric("weighted_specificity", scored, None, weights[None])[0] == pytest.approx(weighted)


@given(cases())
def test_overall_metrics(case):
    scored, weights = case
    truth, predicted, options = scored.truth, scored.predicted, {"sample_weight": weights}
    expected = {
        "accuracy": sk.accuracy_score(truth, predicted, **options),
        "balanced_accuracy": sk.balanced_accuracy_score(truth, predicted, **options),
        "brier": sk.brier_score_loss(truth, scored.probabilities, scale_by_half=True, **options),
        "weighted_sensitivity": sk.recall_score(truth, predicted, average="weighted", **options),
        "micro_f1": sk.f1_score(truth, predicted, average="micro", **options),
        "micro_auroc": sk.roc_auc_score(
            np.eye(scored.classes)[truth], scored.probabilities, average="micro", **options
        ),
    }
    assert {
        name: metric(name, scored, None, weights[None])[0] for name in expected
    } == pytest.approx(expected)


def binary(truth, scores, strata=None):
    probabilities = np.stack([1 - np.array(scores), scores], axis=1)
    return Scored(np.array(truth), probabilities, probabilities.argmax(axis=1), strata)


def test_calibration_error_is_the_weighted_gap_in_each_bin():
    scored = binary([1, 0, 0, 1], [0.62, 0.68, 0.05, 1.0])
    assert metric("calibration_error", scored)[0] == pytest.approx(
        (0.65 - 0.5) / 2 + (1 - 0.975) / 2
    )


def test_auroc_within_strata_counts_only_pairs_of_one_stratum():
    strata = np.array(["a", "a", "a", "b", "b", "c", "", ""])
    scored = binary([1, 0, 0, 1, 0, 1, 1, 0], [0.2, 0.1, 0.2, 0.7, 0.8, 0.9, 0.9, 0.1], strata)
    assert metric("auroc", scored)[0] == pytest.approx((1 + 0.5 + 0) / 3)


def test_a_constant_scores_exactly_one_half_however_many_slides_a_patient_has():
    patients = np.repeat(np.arange(12), np.arange(1, 13))
    slides = scored_slides(patients % 2, [0.1] * len(patients), patient_id=patients)
    assert metric("auroc", IDH.scored(per_patient(slides, IDH), "idh"))[0] == 0.5
