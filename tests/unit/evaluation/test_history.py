import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidegate.evaluation.attempts import Attempt, Patient, attempt_id
from slidegate.evaluation.history import History
from slidegate.evaluation.verdict import RuleResult, Verdict
from slidegate.study.rules import Rule
from tests.unit.evaluation.cohorts import GLIOMA

RULE = {"cohort": "b", "task": "idh", "metric": "auroc", "at_least": 0.7}
START = datetime(2026, 1, 1, tzinfo=UTC)


def patients(numbers=range(10), cohort="b", ids="P", files="f", label="mutant"):
    labels = {"true_idh": label} if label else {}
    return [
        Patient(id=f"{ids}-{n}", cohort=cohort, files=[f"{files}{n}"], scored=1, labels=labels)
        for n in numbers
    ]


def changed(people, count, **changes):
    return [p.model_copy(update=changes) for p in people[:count]] + people[count:]


def attempt(model, outcome=None, *, rules=(RULE,), holds=(), **changes):
    verdict = outcome and Verdict(outcome=outcome, rules=[], reasons=[], cohorts={}, holds=holds)
    facts = {"id": "", "study": "s", "run_id": "", "candidate": "full", "model": model}
    facts |= {"scored": [model], "rules": [Rule(**rule) for rule in rules], "verdict": verdict}
    facts |= {"max_failed_share": 0.1, "exclusions": [], "patients": patients()}
    return Attempt(**facts | changes)


def history(*attempts):
    *earlier, now = (
        a.model_copy(update={"id": attempt_id(START + timedelta(days=n), "0")})
        for n, a in enumerate(attempts)
    )
    own = [a for a in earlier if a.study == now.study]
    return History(now, own, [a for a in earlier if a not in own])


@given(st.lists(st.sampled_from(["pass", "fail", "insufficient_evidence", None]), max_size=8))
def test_the_count_starts_again_at_each_pass(outcomes):
    earlier = [attempt(f"m{n}", outcome) for n, outcome in enumerate(outcomes)]
    since = [*outcomes[::-1], "pass"].index("pass")
    assert history(*earlier, attempt("new")).number("b") == since + 1


def test_judging_one_model_again_costs_nothing_and_wins_nothing():
    assert history(attempt("a", "fail"), attempt("a", "fail"), attempt("a")).number("b") == 1
    tries = [attempt("a", "pass"), attempt("b", "fail"), attempt("a", "pass")]
    assert history(*tries, attempt("c")).number("b") == 2
    assert history(*tries, attempt("a")).number("b") == 1


@pytest.mark.parametrize(
    ("people", "number"),
    [
        (patients(cohort="new", ids="Q"), 2),
        (patients(cohort="new", files="rescanned"), 2),
        (patients(range(9, 30), cohort="new"), 2),
        (patients(range(10, 30), cohort="new"), 1),
    ],
)
def test_an_attempt_belongs_to_the_patients(people, number):
    for study in ("s", "a colleague's"):
        found = history(attempt("a", "fail", study=study), attempt("b", patients=people))
        assert found.number("new") == found.models_scored("new") == number


@pytest.mark.parametrize(
    ("changes", "hold"),
    [
        ({"rules": [RULE | {"at_least": 0.6}]}, "was loosened or removed"),
        ({"rules": [RULE | {"margin": 0.2}]}, "was loosened or removed"),
        ({"rules": [RULE | {"metric": "accuracy"}]}, "was loosened or removed"),
        ({"max_failed_share": 0.5}, "may fail was raised from 0.1"),
        ({"patients": patients(range(7))}, "3 of the 10 patients of 'b' were dropped"),
        ({"patients": patients(label="wildtype")}, "10 of the 10 patients of 'b' were relabelled"),
        ({"patients": patients(label="")}, "were relabelled"),
        ({"patients": changed(patients(), 2, scored=0)}, "2 of the 10 patients of 'b' lost slides"),
        ({"patients": changed(patients(), 2, files=["x"])}, "were given other slides"),
        ({"patients": changed(patients(), 10, outlines=["x"])}, "were given other outlines"),
    ],
)
def test_what_was_made_easier_holds_a_pass_until_a_person_accepts_it(changes, hold):
    failed, now = attempt("a", "fail"), attempt("b", **changes)
    holds = history(failed, now).holds(GLIOMA, has_rival=True)
    assert len(holds) == 1
    assert hold in holds[0]
    waiting = attempt("b", "pass", holds=holds, **changes)
    assert history(failed, waiting, attempt("c", **changes)).holds(GLIOMA, has_rival=True) == holds
    accepted = waiting.model_copy(update={"accepted": "A reason."})
    assert (
        history(failed, waiting, accepted, attempt("c", **changes)).holds(GLIOMA, has_rival=True)
        == []
    )
    assert history(attempt("a", "pass"), now).holds(GLIOMA, has_rival=True) == []


@pytest.mark.parametrize(
    "changes",
    [
        {"rules": [RULE | {"at_least": 0.8}]},
        {"rules": [RULE | {"class": "mutant"}]},
        {"rules": [RULE, RULE | {"metric": "accuracy"}]},
        {"patients": patients(range(20))},
        {"patients": patients(files="embedded again")},
        {"patients": patients(cohort="new", ids="Q"), "rules": [RULE | {"cohort": "new"}]},
    ],
)
def test_more_evidence_or_a_stricter_rule_holds_nothing(changes):
    assert (
        history(attempt("a", "fail"), attempt("b", **changes)).holds(GLIOMA, has_rival=True) == []
    )


def test_stored_predictions_follow_the_patients_and_not_strangers_with_their_ids():
    answers = {"a": json.dumps({f"P-{n}": {"idh_mutant": n / 10} for n in range(10)})}
    scored = attempt("a", "pass", predictions=answers)
    renamed = history(scored, attempt("b", patients=patients(ids="Q"))).predictions("a")
    assert (renamed.patients.loc["Q-3", "idh_mutant"], renamed.files_were_remade) == (0.3, False)
    remade = history(scored, attempt("b", patients=patients(files="g"))).predictions("a")
    assert (len(remade.of_other_files), remade.files_were_remade) == (10, True)
    strangers = attempt("b", patients=patients(files="g", label="wildtype"))
    assert history(scored, strangers).predictions("a").patients.empty


def test_strangers_with_the_same_ids_are_told_apart_where_a_class_is_rare():
    ours = changed(patients(range(100)), 5, labels={"true_idh": "wildtype"})
    theirs = changed(patients(range(100), files="g")[::-1], 5, labels={"true_idh": "wildtype"})
    answers = {"a": json.dumps({patient.id: {"idh_mutant": 1} for patient in theirs})}
    earlier, now = (
        attempt("a", "fail", patients=theirs, predictions=answers),
        attempt("b", patients=ours),
    )
    assert history(earlier, now).predictions("a").patients.empty
    found = history(earlier.model_copy(update={"study": "a colleague's"}), now)
    assert (found.number("b"), found.holds(GLIOMA, has_rival=True)) == (1, [])


def test_a_study_that_was_renamed_keeps_its_own_attempts():
    other = {"patients": patients(range(20, 30), "c"), "rules": [RULE | {"cohort": "c"}]}
    found = History(attempt("b", study="renamed", **other), [attempt("a", "fail", id="20260101")])
    assert "were dropped" in found.holds(GLIOMA, has_rival=True)[1]


def test_a_reason_that_is_given_late_counts_from_the_verdict():
    held = attempt("b", "pass", holds=["Eased."])
    accepted = held.model_copy(update={"accepted": "A reason."})
    tries = [attempt("a", "fail"), held, attempt("c", "fail"), attempt("d", "fail"), accepted]
    assert [history(*tries, attempt(model)).number("b") for model in "be"] == [2, 3]


def test_an_ablation_that_is_made_the_candidate_counts_its_whole_sweep():
    sweep = attempt("a", "fail", scored=["a", "b", "c", "d"])
    assert [history(sweep, attempt(model)).number("b") for model in "abe"] == [1, 4, 2]


def test_a_model_that_lost_to_a_champion_is_held_once_that_is_set_aside():
    results = [RuleResult(rule="", outcome=outcome, patients=10) for outcome in ("pass", "fail")]
    lost = attempt("a", "fail", study="the old name")
    lost = lost.model_copy(update={"verdict": lost.verdict.model_copy(update={"rules": results})})
    assert "was set aside" in history(lost, attempt("a")).holds(GLIOMA, has_rival=False)[0]
