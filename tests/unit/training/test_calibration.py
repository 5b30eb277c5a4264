import numpy as np
import pytest
import torch
from scipy.special import expit

from benchmarks.calibration import outcome
from slidegate.models.classifier import Calibration
from slidegate.training.calibrating import calibrate
from slidegate.training.examples import Examples
from slidegate.training.scoring import validation_metrics


def calibrated(log_odds, truth, trained=(0, 0)):
    """`trained` counts the training patients of each class."""
    logits = torch.tensor(np.stack([np.zeros_like(log_odds), log_odds], axis=1)).float()
    calibration, examples = Calibration(2), Examples([], {"idh": truth}, np.arange(len(truth)))
    calibrate(calibration, logits, "idh", examples, np.repeat([0, 1], trained))
    return calibration(logits).numpy(), calibration.thresholds.numpy()


@pytest.fixture(scope="module")
def overconfident():
    """One in five is positive. The evidence is N(±1, 1): half its log likelihood ratio."""
    random = np.random.default_rng(0)
    truth = (random.random(6000) < 0.2).astype(np.int64)
    evidence = random.normal(2 * truth - 1)
    return evidence, *calibrated(7 * evidence + 1, truth)


def test_calibration_recovers_the_true_probabilities(overconfident):
    evidence, probabilities, _ = overconfident
    assert probabilities[:, 1] == pytest.approx(expit(2 * evidence + np.log(0.2 / 0.8)), abs=0.04)


def test_thresholds_cut_where_balanced_accuracy_is_best(overconfident):
    evidence, probabilities, thresholds = overconfident
    called = (probabilities / thresholds).argmax(axis=1) == 1
    assert evidence[~called].max() < evidence[called].min() == pytest.approx(0, abs=0.06)


def test_without_validation_labels_calibration_gives_the_prevalence():
    probabilities, _ = calibrated(np.zeros(3), np.full(3, -1), [80, 20])
    assert probabilities[0] == pytest.approx([0.8, 0.2])


def test_a_class_that_validation_lacks_keeps_its_prevalence():
    probabilities, _ = calibrated(np.linspace(-1, 1, 10), np.zeros(10, int), [80, 10])
    assert probabilities[:, 1].mean() == pytest.approx(0.1, abs=0.04)


def test_the_size_of_the_logits_does_not_matter():
    log_odds, truth = np.array([-3.0, -1, 2, 1, 4]), np.array([0, 0, 0, 1, 1])
    assert calibrated(log_odds, truth)[0] == pytest.approx(
        calibrated(9 * log_odds, truth)[0], abs=0.01
    )


@pytest.mark.parametrize(
    ("batch_size", "prevalence"),
    [(1, 0.2)]
    + [
        pytest.param(*case, marks=pytest.mark.long)
        for case in [(1, 0.1), (1, 0.5), (4, 0.1), (4, 0.3), (16, 0.1), (16, 0.5)]
    ],
)
def test_probabilities_on_new_bags_match_the_prevalence(batch_size, prevalence):
    gaps, skills = zip(
        *(outcome(batch_size, prevalence, seed, bags=80, epochs=6) for seed in range(5)),
        strict=True,
    )
    assert abs(np.mean(gaps)) < 0.05
    assert np.mean(skills) < 1


def test_a_few_well_separated_patients_do_not_make_a_model_certain():
    probabilities, _ = calibrated(np.array([-1.0, -1, 1, 1]), np.array([0, 0, 1, 1]))
    assert expit(1) < probabilities[-1, 1] < 0.9


def test_validation_scores_patients_by_the_mean_of_their_slides():
    mutant = torch.tensor([0.9, 0.1, 0.2, 0.6, 0.99])
    examples = Examples([], {"idh": np.array([0, 0, 0, 1, -1])}, np.array([0, 0, 0, 1, 2]))
    scores = validation_metrics({"idh": torch.stack([1 - mutant, mutant], dim=1).log()}, examples)
    assert scores == pytest.approx({"idh_auroc": 1, "auroc": 1, "loss": -np.log(0.6)})
