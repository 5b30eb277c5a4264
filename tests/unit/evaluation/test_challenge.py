import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidegate.evaluation.bounds import bound
from slidegate.evaluation.challenge import Champion, challenge, paired_gain
from slidegate.evaluation.gate import judge
from slidegate.evaluation.metrics import metric
from slidegate.evaluation.predictions import Decider, per_patient
from slidegate.study.rules import Rule
from slidegate.study.scheme import Scheme
from tests.unit.evaluation.cohorts import GLIOMA, IDH, perfect, scored_slides

INSUFFICIENT = "insufficient_evidence"
METRICS = ["auroc", "sensitivity", "specificity", "f1", "accuracy", "balanced_accuracy", "brier"]


def model(skill, patients=400, seed=0, shift=0):
    """Models share most of their noise, as two that read the same slides do."""
    truth = np.arange(patients) % 2
    shared, own = (np.random.default_rng(s).normal(size=patients) for s in (99, seed))
    evidence = skill * (truth - 0.5) + shared + 0.2 * own + shift
    return scored_slides(truth, 1 / (1 + np.exp(-evidence)))


def against(candidate, champion, decider=IDH, **keys):
    limit = {} if "at_most" in keys else {"at_least": 0.6}
    rule = Rule(**{"cohort": "external", "task": "idh", "metric": "auroc"} | limit | keys)
    rival = Champion(
        7, per_patient(champion[champion["status"] == "ok"], decider).set_index("patient_id")
    )
    return judge([rule], candidate.assign(seen=False), IDH, max_failed_share=0.1, champion=rival)


@pytest.mark.parametrize("keys", [{}, {"metric": "brier", "at_most": 0.24}])
def test_a_candidate_that_clears_its_floor_fails_if_it_is_worse_than_the_champion(keys):
    found = against(model(1.5), model(2.5, seed=1), **keys)
    assert [result.outcome for result in found.rules] == ["pass", "fail"]
    assert found.outcome == "fail"
    assert against(model(2.5, seed=1), model(1.5), **keys).outcome == "pass"


def test_an_equal_candidate_passes_where_there_are_patients_enough_to_show_it():
    assert against(model(2), model(2, seed=1)).outcome == "pass"
    few = against(perfect(20, 20), perfect(20, 20))
    assert (few.outcome, few.rules[1].estimate) == (INSUFFICIENT, 0)
    assert against(perfect(20, 20), perfect(20, 20), margin=0.2).outcome == "pass"


def test_both_are_judged_on_the_same_patients_whatever_their_order():
    candidate, champion = model(2), model(2, seed=1)
    champion.loc[:49, "status"] = "no_tumour"
    duel = against(candidate, champion[::-1]).rules[1]
    areas = [metric("auroc", IDH.scored(own[50:], "idh"))[0] for own in (candidate, champion)]
    assert (duel.patients, duel.estimate) == (350, pytest.approx(areas[0] - areas[1]))


def test_a_champion_may_list_its_classes_in_another_order():
    scheme = Scheme.model_validate({"tasks": {"idh": {"classes": ["mutant", "wildtype"]}}})
    reversed_ = Decider(scheme=scheme, thresholds={"idh": [0.5, 0.5]})
    assert against(model(2), model(2), reversed_).rules[1].estimate == 0


def test_without_a_comparison_nothing_replaces_a_champion():
    assert against(model(2), model(2)[:0]).outcome == INSUFFICIENT
    other = model(2).rename(columns={"idh_wildtype": "nmp_absent", "idh_mutant": "nmp_present"})
    found = against(model(2), other, Decider(scheme=GLIOMA, thresholds={"nmp": [0.5, 0.5]}))
    assert (found.outcome, len(found.rules)) == (INSUFFICIENT, 1)
    assert "Version 7 answers no rule's task" in found.reasons[0]


@pytest.mark.parametrize(("name", "shift"), [("sensitivity", -1.2), ("specificity", 1.2)])
def test_a_threshold_that_has_moved_is_neither_a_loss_nor_a_gain(name, shift):
    champion, other = model(2, seed=1), {"sensitivity": "specificity"}.get(name, "sensitivity")
    better, worse = model(2.6, shift=shift), model(1.2, shift=-shift)
    rates = [metric(name, IDH.scored(own, "idh"))[0] for own in (better, champion, worse)]
    assert rates == sorted(rates)
    duels = [against(own, champion, metric=name, at_least=0.1).rules[1] for own in (better, worse)]
    assert [duel.outcome for duel in duels] == ["pass", "fail"]
    assert f"gain on version 7 at its {other}" in duels[0].rule


@given(st.sampled_from(METRICS), st.floats(0, 4), st.floats(0, 4), st.integers(10, 60))
def test_bounds_lie_on_their_sides(name, first, second, patients):
    ours, theirs = (IDH.scored(model(s, patients, n), "idh") for n, s in enumerate((first, second)))
    ends = [bound(name, ours), metric(name, ours)[0], bound(name, ours, better=True)]
    assert ends == pytest.approx(sorted(ends, reverse=name == "brier"))
    gain, limit = paired_gain(name, ours, theirs, None)
    assert limit < gain == pytest.approx(-paired_gain(name, theirs, ours, None)[0])


@pytest.mark.parametrize("change", ["renamed", "one more"])
def test_a_champion_with_other_classes_is_not_passed_over(change):
    theirs = per_patient(model(2), IDH).set_index("patient_id")
    if change == "renamed":
        theirs = theirs.rename(columns={"idh_mutant": "idh_mutated"})
    else:
        theirs[IDH.columns("idh")] *= 0.9
    rule = Rule(cohort="external", task="idh", metric="auroc", at_least=0.6)
    duel = challenge(rule, per_patient(model(3), IDH), IDH, Champion(7, theirs), 0.05)
    assert (duel.outcome, "other classes" in duel.reason) == (INSUFFICIENT, True)
