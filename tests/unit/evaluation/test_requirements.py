import numpy as np
import pytest

from slidegate.evaluation.gate import judge_rule
from slidegate.evaluation.requirements import requirement
from slidegate.study.rules import Rule
from tests.unit.evaluation.cohorts import IDH, scored_slides

CLASSES = ["wildtype", "mutant"]


def rule(metric, floor):
    return Rule(cohort="external", task="idh", metric=metric, at_least=floor)


def needs(rule, wildtype, mutant):
    return requirement(rule, np.repeat([0, 1], [wildtype, mutant]), None, CLASSES)


def test_a_share_takes_the_fewest_patients_with_which_the_gate_passes():
    sensitivity = rule("sensitivity", 0.65)
    assert needs(sensitivity, 1, 25).takes == "21 of 25 patients (mutant) called right"
    for right, passes in ((21, True), (20, False)):
        slides = scored_slides([1] * 25, [0.9] * right + [0.1] * (25 - right))
        result = judge_rule(sensitivity, IDH.scored(slides, "idh"), CLASSES)
        assert (result.outcome == "pass") == passes


@pytest.mark.parametrize(("patients", "can_pass"), [(0, False), (15, False), (16, True)])
def test_too_few_patients_for_a_floor_are_told_before_training(patients, can_pass):
    assert needs(rule("auroc", 0.8), patients, patients).can_pass == can_pass


def test_an_auroc_takes_less_with_more_patients():
    takes = [float(needs(rule("auroc", 0.7), n, n).takes.split()[4]) for n in (20, 100, 2000)]
    assert 0.9 > takes[0] > takes[1] > takes[2] > 0.7
