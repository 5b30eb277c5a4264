import numpy as np
import pandas as pd
import pytest
from scipy import stats

from slidegate.evaluation.gate import judge
from slidegate.evaluation.predictions import Decider
from slidegate.study.rules import Rule
from tests.support.shared import SHARED, needs_shared
from tests.unit.evaluation.cohorts import GLIOMA, IDH, perfect, scored_slides

INSUFFICIENT = "insufficient_evidence"


def rule(metric="auroc", **keys):
    limit = {} if "at_most" in keys else {"at_least": 0.7}
    return Rule(**{"cohort": "external", "task": "idh", "metric": metric} | limit | keys)


def verdict(slides, *rules, seen=(), decider=IDH):
    slides = slides.assign(seen=slides["patient_id"].isin(seen))
    return judge(rules, slides, decider, max_failed_share=0.1)


def failing(slides, rows):
    slides = slides.copy()
    slides.loc[rows, "status"] = "unreadable"
    slides.loc[rows, ["idh", *IDH.columns("idh")]] = np.nan
    return slides


@pytest.mark.parametrize(("right", "outcome"), [(38, "pass"), (28, INSUFFICIENT), (27, "fail")])
def test_the_bound_decides_a_pass_and_the_estimate_a_fail(right, outcome):
    slides = scored_slides([1] * 40 + [0] * 40, [0.9] * right + [0.1] * (80 - right))
    found = verdict(slides, rule("sensitivity"), rule("specificity"))
    assert [result.outcome for result in found.rules] == [outcome, "pass"]
    assert (found.outcome, found.rules[0].estimate) == (outcome, right / 40)


@pytest.mark.parametrize(
    ("limit", "outcome"), [(0.1, "pass"), (0.02, INSUFFICIENT), (0.005, "fail")]
)
def test_a_brier_rule_is_judged_from_above(limit, outcome):
    assert verdict(perfect(40, 40), rule("brier", at_most=limit)).outcome == outcome


def test_a_fail_outranks_missing_evidence():
    slides = scored_slides([0] * 20, [0.9] * 20)
    found = verdict(slides, rule(), rule("specificity"))
    assert [result.outcome for result in found.rules] == [INSUFFICIENT, "fail"]
    assert found.rules[0].reason == "undefined: no patient is mutant"
    assert found.outcome == "fail"


def test_a_leak_fails_a_perfect_model():
    assert verdict(perfect(20, 20), rule()).outcome == "pass"
    found = verdict(perfect(20, 20), rule(), seen=["p0001"])
    assert found.outcome == "fail"
    assert "tuned on 1 of the external patients" in found.reasons[0]


@pytest.mark.parametrize(("mutant", "outcome"), [(4, INSUFFICIENT), (5, "pass")])
@pytest.mark.parametrize(("metric", "floor"), [("balanced_accuracy", 0.6), ("accuracy", 0.97)])
def test_a_class_needs_five_patients_however_many_slides(metric, floor, mutant, outcome):
    slides = pd.concat([perfect(110, mutant)] * 3, ignore_index=True)
    found = verdict(slides, rule(metric, at_least=floor))
    assert found.outcome == outcome
    assert ("has 4 of the 5 patients" in found.rules[0].reason) == (mutant == 4)


def test_a_model_that_only_knows_the_hospital_fails_within_hospitals():
    truth = [0] * 90 + [1] * 10 + [0] * 10 + [1] * 90
    slides = scored_slides(truth, [0.1] * 100 + [0.9] * 100, stratum_site=["a"] * 100 + ["b"] * 100)
    assert verdict(slides, rule()).outcome == "pass"
    within = verdict(slides, rule(within="site"))
    assert (within.outcome, within.rules[0].estimate) == ("fail", 0.5)


def test_within_strata_only_patients_with_a_rival_count():
    slides = perfect(50, 50, stratum_site=["a"] * 53 + ["b"] * 47)
    assert "has 3 of the 5 patients" in verdict(slides, rule(within="site")).rules[0].reason


@pytest.mark.parametrize(
    ("lax", "answer"),
    [
        (rule("accuracy"), "idh wildtype"),
        (rule("sensitivity"), "idh mutant"),
        (rule(at_least=0.5), "idh wildtype"),
        (rule("brier", at_most=0.2), "idh wildtype"),
    ],
    ids=str,
)
def test_rules_that_a_constant_meets_prove_nothing(lax, answer):
    found = verdict(perfect(80, 20), lax)
    assert (found.rules[0].outcome, found.outcome) == ("pass", INSUFFICIENT)
    assert found.reasons == [f"Always answering {answer} meets every rule."]
    assert verdict(perfect(80, 20), lax, rule()).outcome == "pass"


@pytest.mark.parametrize(("limit", "outcome"), [(0.45, INSUFFICIENT), (0.35, "pass")])
def test_the_constant_may_lie_anywhere_between_two_cohorts_shares(limit, outcome):
    # The first rule allows a constant up to 0.3, which scores 0.41 on the second cohort.
    slides = pd.concat([perfect(80, 20), perfect(20, 80, cohort="other")], ignore_index=True)
    rules = rule("brier", at_most=0.17), rule("brier", cohort="other", at_most=limit)
    assert verdict(slides, *rules).outcome == outcome


@pytest.mark.parametrize(("failed", "outcome"), [(6, "pass"), (7, INSUFFICIENT)])
def test_failed_slides_are_counted_and_too_many_leave_no_evidence(failed, outcome):
    found = verdict(failing(perfect(30, 30), range(27, 27 + failed)), rule())
    cohort = found.cohorts["external"]
    assert found.outcome == outcome
    assert (cohort.slides, cohort.scored_patients) == (60, 60 - failed)
    assert cohort.failed == {"unreadable": failed}


def test_one_patients_many_slides_do_not_hide_the_patients_who_were_lost():
    slides = perfect(30, 30)
    slides = failing(pd.concat([slides, *[slides[-1:]] * 100], ignore_index=True), range(15))
    found = verdict(slides, rule())
    assert found.outcome == INSUFFICIENT
    assert found.reasons == ["15 of 60 patients of 'external' went unscored: over 10%."]


def test_a_probability_that_is_not_a_number_is_a_failed_slide_not_an_answer():
    slides = scored_slides([0] * 30 + [1] * 30, [np.nan] * 30 + [0.9] * 30)
    found = verdict(slides, rule("balanced_accuracy"))
    assert found.outcome == INSUFFICIENT
    assert found.cohorts["external"].failed == {"no_prediction": 30}


@pytest.mark.parametrize(
    ("slides", "reason"),
    [
        (failing(perfect(5, 5), range(10)), "10 of 10 slides of 'external' failed"),
        (failing(perfect(5, 5), range(10)).dropna(axis=1), "10 of 10 slides of 'external' failed"),
        (perfect(5, 5)[:0], "'external' has no slides"),
        (perfect(20, 20, cohort="other"), "'external' has no slides"),
    ],
    ids=["all failed", "no predictions", "no slides", "only another cohort"],
)
@pytest.mark.parametrize("within", [None, "site"])
def test_a_cohort_with_nothing_scored_is_no_evidence(slides, reason, within):
    found = verdict(
        slides.assign(stratum_site="a"), rule(within=within), rule("brier", at_most=0.1)
    )
    assert found.outcome == INSUFFICIENT
    assert reason in found.reasons[0]


@pytest.mark.parametrize(("size", "missing"), [(0, "external cohort"), (40, "gate rule")])
def test_without_a_rule_or_a_cohort_nothing_passes(size, missing):
    found = verdict(perfect(20, 20)[:size])
    assert (found.outcome, found.reasons) == (INSUFFICIENT, [f"The study has no {missing}."])


@pytest.mark.parametrize("name", ["micro_auroc", "micro_f1", "weighted_sensitivity"])
def test_the_papers_flattering_metrics_cannot_gate(name):
    with pytest.raises(ValueError, match="a constant answer scores well"):
        rule(name)


@needs_shared
class TestIvyGap:
    DECIDER = Decider(scheme=GLIOMA, thresholds={"idh": [0.5] * 2, "diagnosis": [0.25] * 4})

    @pytest.fixture(scope="class")
    @staticmethod
    def table():
        return pd.read_excel(SHARED / "labels" / "m3c2" / "IvYGAP.xlsx", engine="openpyxl")

    def judged(self, table, *rules, constant=False):
        mutant = (table["IDH status"] == "Mutant").to_numpy(dtype=int)
        slides = pd.DataFrame(
            {
                "cohort": "external",
                "patient_id": table["Patient ID"],
                "status": "ok",
                "true_idh": np.array(["wildtype", "mutant"])[mutant],
                "true_diagnosis": np.array(["glioblastoma", "astrocytoma_high"])[mutant],
            }
        )
        answers = 0 * mutant if constant else mutant
        probabilities = {"idh": np.eye(2)[answers], "diagnosis": np.eye(4)[answers]}
        slides = slides.join(self.DECIDER.table(probabilities, slides.index))
        if constant:
            assert (slides["diagnosis"] == slides["true_diagnosis"]).mean() == pytest.approx(
                606 / 622
            )
        return verdict(slides, *rules, decider=self.DECIDER)

    @pytest.mark.parametrize(
        ("metric", "class_name"),
        [
            *((name, None) for name in ("accuracy", "balanced_accuracy", "auroc", "f1")),
            *((name, "glioblastoma") for name in ("sensitivity", "specificity", "auroc", "f1")),
        ],
    )
    def test_always_glioblastoma_passes_on_no_metric(self, table, metric, class_name):
        own = rule(metric, task="diagnosis", **{"class": class_name})
        assert self.judged(table, own, constant=True).outcome != "pass"

    @pytest.mark.parametrize("metric", ["auroc", "sensitivity", "balanced_accuracy", "accuracy"])
    def test_a_perfect_model_cannot_pass_on_the_one_mutant_patient(self, table, metric):
        found = self.judged(table, rule(metric, at_least=0.51))
        assert (found.outcome, found.rules[0].estimate) == (INSUFFICIENT, 1)
        assert "has 1 of the 5 patients" in found.rules[0].reason


def test_failures_count_in_each_class_that_a_rule_needs():
    slides = failing(perfect(185, 35), range(199, 220))
    assert verdict(slides, rule("specificity"), rule("sensitivity")).reasons == [
        "21 of 35 slides of 'external' with idh mutant failed: over 10%."
    ]
    assert verdict(failing(perfect(185, 35), range(3)), rule()).outcome == "pass"


def test_a_later_attempt_needs_more_evidence():
    slides = scored_slides([1] * 40 + [0] * 40, [0.9] * 34 + [0.1] * 46).assign(seen=False)
    rules = [rule("sensitivity"), rule("specificity")]
    first, third = (
        judge(rules, slides, IDH, max_failed_share=0.1, attempts={"external": k}) for k in (1, 3)
    )
    assert (first.outcome, third.outcome) == ("pass", INSUFFICIENT)
    assert third.rules[0].bound == pytest.approx(stats.beta.ppf(0.05 / 3, 34, 7))


def test_the_verdict_says_when_the_hospital_alone_does_as_well():
    truth = np.repeat([0, 1, 0, 1], [45, 5, 5, 45])
    hospital, noise = np.repeat([0, 1], 50), np.random.default_rng(0).random(100) / 10
    strata = {"stratum_hospital": hospital.astype(str), "stratum_id": np.arange(100).astype(str)}

    def notes(scores):
        slides = scored_slides(truth, scores, seen=False, **strata)
        return judge([rule()], slides, IDH, max_failed_share=0.1, strata=["hospital", "id"]).notes

    (note,) = notes(0.8 * hospital + noise)
    assert "hospital alone predicts idh about as well as the candidate" in note
    assert "AUROC 0.900" in note
    assert notes(0.8 * truth + noise) == []
