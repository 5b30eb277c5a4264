"""Decisions, intervals and comparisons."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from slidegate.evaluation.comparison import Scores, standings, subgroups
from slidegate.evaluation.estimates import estimates, holm
from slidegate.evaluation.predictions import Decider, mean_decider, per_patient
from tests.unit.evaluation.cohorts import GLIOMA, IDH, perfect, scored_slides

TRUTH = np.tile([0, 1], 60)
NOISE = np.random.default_rng(0).normal(size=(2, len(TRUTH)))


def row(table, metric, class_name="", within="", strata=()):
    found = estimates(table, IDH, strata).set_index(["metric", "class", "within"])
    return found.loc[metric, class_name, within]


def scores_of(slides):
    return Scores(slides, per_patient(slides, IDH), IDH)


def compared(**variants):
    rows = standings({name: scores_of(slides) for name, slides in variants.items()}, "full")
    return {standing.variant: standing for standing in rows}


def test_a_patient_is_the_mean_of_their_slides_and_has_what_those_agree_on():
    slides = scored_slides(
        [1, -1, 1, 0, 1],
        [0.4, 0.45, 0.95, 0.1, 0.3],
        patient_id=list("aaabb"),
        stratum_material=["ffpe", "", "ffpe", "ffpe", "frozen"],
    )
    patients = per_patient(slides, IDH)
    assert patients["idh_mutant"].tolist() == pytest.approx([0.6, 0.2])
    assert patients["idh"].tolist() == ["mutant", "wildtype"]
    assert patients["true_idh"].tolist() == ["mutant", ""]
    assert patients["stratum_material"].tolist() == ["ffpe", "mixed"]


def test_an_ensemble_decides_by_the_mean_of_its_thresholds():
    decider = mean_decider([IDH, Decider(scheme=GLIOMA, thresholds={"idh": [0.9, 0.1]})])
    table = decider.table({"idh": np.array([[0.71, 0.29], [0.69, 0.31]])}, pd.RangeIndex(2))
    assert table["idh"].tolist() == ["wildtype", "mutant"]


def test_the_who_rule_derives_a_diagnosis_and_its_chances_from_the_markers():
    chances = {"idh": 0.8, "codel": 0.25, "cdkn": 0.1, "nmp": 0.6}
    decider = Decider(scheme=GLIOMA, thresholds={task: [0.5, 0.5] for task in chances})
    table = decider.table({t: np.array([[1 - p, p]]) for t, p in chances.items()}, pd.RangeIndex(1))
    assert table.loc[0, "diagnosis_by_rule"] == "astrocytoma_high"
    expected = [0.2, 0.6 * (1 - 0.9 * 0.4), 0.6 * 0.9 * 0.4, 0.8 * 0.25]
    assert table.loc[0, decider.columns("diagnosis_by_rule")].tolist() == pytest.approx(expected)


def test_an_interval_has_the_width_of_a_proportions_and_ignores_unknown_truths():
    found = row(scored_slides([1] * 200 + [-1] * 50, [0.9] * 140 + [0.1] * 110), "accuracy")
    assert (found["n"], found["value"]) == (200, 0.7)
    assert (found["low"], found["high"]) == pytest.approx((0.636, 0.764), abs=0.01)


def test_copies_of_a_patients_slide_do_not_narrow_an_interval():
    slides = scored_slides(TRUTH, expit(TRUTH + NOISE[0]))
    once, often = (row(t, "auroc") for t in (slides, pd.concat([slides] * 4, ignore_index=True)))
    assert once["low"] < once["value"] < once["high"]
    assert (often["low"], often["high"]) == pytest.approx((once["low"], once["high"]))


@pytest.mark.parametrize(
    ("truth", "wanted", "reason"),
    [
        ([-1, -1], ("accuracy",), "no label is known"),
        ([0, 0], ("auroc",), "no patient is mutant"),
        ([0, 0], ("balanced_accuracy",), "no patient is mutant"),
        ([0, 0], ("specificity", "wildtype"), "every patient is wildtype"),
        ([0, 1], ("auroc", "", "hospital"), "no stratum holds both sides"),
    ],
)
def test_an_undefined_metric_gives_its_reason(truth, wanted, reason):
    slides = scored_slides(truth, [0.2, 0.7], stratum_hospital=["a", "b"])
    found = row(slides, *wanted, strata=["hospital"])
    assert found[["value", "low", "high"]].isna().all()
    assert found["note"] == reason


def test_a_prediction_that_is_not_a_number_is_neither_averaged_away_nor_scored():
    slides = scored_slides([0, 1, 1], [0.1, 0.9, np.nan], patient_id=list("abb"))
    assert row(per_patient(slides, IDH), "auroc")["note"] == "some predictions are not numbers"


def test_holm_steps_down_stays_monotone_and_skips_what_was_not_tested():
    raw = pd.Series({"a": 0.04, "b": 0.01, "c": np.nan, "d": 0.03, "e": 0.6, "f": 0.7})
    assert holm(raw).tolist() == pytest.approx([0.12, 0.05, np.nan, 0.12, 1, 1], nan_ok=True)


def test_pairing_finds_a_small_steady_loss_that_separate_intervals_hide():
    full, worse = expit(TRUTH + NOISE[0]), expit(0.8 * TRUTH + NOISE[0])
    found = compared(
        full=scored_slides(TRUTH, full),
        same=scored_slides(TRUTH, full)[::-1],
        worse=scored_slides(TRUTH, worse)[::-1],
        other=scored_slides(TRUTH, expit(TRUTH + NOISE[1])),
    )
    difference = found["worse"].difference
    assert difference.value == pytest.approx(
        roc_auc_score(TRUTH, worse) - roc_auc_score(TRUTH, full)
    )
    assert difference.high < 0
    assert found["worse"].mean_auroc.high > found["full"].mean_auroc.value
    conclusions = [standing.conclusion for standing in found.values()]
    assert conclusions == ["reference", "within noise", "worse", "within noise"]


def test_a_difference_covers_only_the_patients_that_both_scored():
    slides = scored_slides(TRUTH, expit(TRUTH + NOISE[0]))
    found = compared(full=slides[:80], other=slides[40:], apart=slides[80:])
    assert found["other"].mean_auroc.value != found["full"].mean_auroc.value
    assert found["other"].difference.value == 0
    assert found["apart"].conclusion == "cannot be compared"


@pytest.mark.parametrize(("size", "conclusion"), [(2, "within noise"), (10, "worse")])
def test_a_handful_of_patients_cannot_tell_a_perfect_model_from_a_constant(size, conclusion):
    constant = scored_slides([0] * size + [1] * size, [0.5] * 2 * size)
    assert compared(full=perfect(size, size), flat=constant)["flat"].conclusion == conclusion


def test_subgroups_are_scored_apart():
    slides = scored_slides(
        [0, 1, 1, 0, 1, 0], [0.1, 0.9, 0.8, 0.9, 0.1, 0.5], stratum_site=[*"aaabb", ""]
    )
    found = [(name, n, own["idh"].value) for name, n, own in subgroups(scores_of(slides), "site")]
    assert found == [("a", 3, 1), ("b", 2, 0)]
