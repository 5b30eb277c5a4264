"""The bounds against references, and a quick version of benchmarks/gate.py."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.gate import JUST_UNDER, LEAST_POWER, METRICS, Case, most_false_passes
from slidegate.evaluation.bounds import bound
from slidegate.evaluation.metrics import metric
from tests.unit.evaluation.cohorts import IDH, perfect, scored_slides


def exact(right, counted):
    return stats.binomtest(right, counted, alternative="greater").proportion_ci(0.95).low


def test_proportions_get_the_exact_binomial_bound():
    slides = scored_slides([1] * 20 + [0] * 30, [1] * 17 + [0] * 3 + [1] * 6 + [0] * 24)
    jaccard, margins = exact(17, 26), (17 / 20 - exact(17, 20), 24 / 30 - exact(24, 30))
    expected = {
        "sensitivity": exact(17, 20),
        "specificity": exact(24, 30),
        "accuracy": exact(41, 50),
        "f1": 2 * jaccard / (1 + jaccard),
        "brier": 1 - exact(41, 50),
        "balanced_accuracy": 0.825 - np.hypot(*margins) / 2,
    }
    assert {name: bound(name, IDH.scored(slides, "idh")) for name in expected} == pytest.approx(
        expected
    )


@pytest.mark.parametrize("positives", [5, 10, 20, 50])
def test_perfect_ranking_of_a_few_proves_no_more_than_a_perfect_sensitivity(positives):
    # A model that wholly misses a share of the positives is this lucky once in 20 cohorts.
    lucky = 0.05 ** (1 / positives)
    assert lucky - 0.04 < bound("auroc", IDH.scored(perfect(500, positives), "idh")) <= lucky


@pytest.mark.parametrize("positives", [5, 12, 30, 100])
@pytest.mark.parametrize("floor", [0.7, 0.8, 0.9])
def test_a_model_that_wholly_misses_some_positives_rarely_passes(positives, floor):
    def passes(found):
        scores = [0.9] * found + [0.1] * (positives - found) + [0.5] * 300
        slides = scored_slides([1] * positives + [0] * 300, scores)
        return bound("auroc", IDH.scored(slides, "idh")) >= floor

    found = positives
    while passes(found):
        found -= 1
    assert stats.binom.sf(found, positives, floor) < 0.06


@pytest.mark.parametrize(("floor", "patients"), [(0.7, 10), (0.75, 12), (0.8, 16), (0.9, 34)])
def test_a_perfect_ranking_needs_the_patients_that_the_docs_state(floor, patients):
    short, enough = (IDH.scored(perfect(100, n), "idh") for n in (patients - 1, patients))
    assert bound("auroc", short) < floor <= bound("auroc", enough)


def test_a_model_that_ranks_everyone_backwards_is_bounded_by_zero():
    assert bound("auroc", IDH.scored(scored_slides([0, 1] * 5, [0.9, 0.1] * 5), "idh")) == 0


@pytest.mark.parametrize("name", METRICS)
def test_the_simulated_model_is_as_good_as_it_claims(name):
    case = Case(name, 4000, 8000, spread=3)
    (scored,) = case.cohorts(0.8, 1)
    assert metric(METRICS[name][0], scored)[0] == pytest.approx(0.8, abs=0.015)


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize("sizes", [(5, 100), (60, 60)])
def test_a_model_just_under_the_floor_rarely_passes(name, sizes):
    rate = Case(name, *sizes, spread=3).pass_rate(0.8 - JUST_UNDER, 0.8, cohorts=400)
    assert rate <= most_false_passes(400)


def test_a_model_well_above_the_floor_mostly_passes():
    assert Case("auroc", 100, 100).pass_rate(0.8, 0.7, cohorts=1000) >= LEAST_POWER
