import numpy as np
import pytest
import torch
from scipy.special import expit

from slidegate.models.classifier import Calibration
from slidegate.training.examples import Examples
from slidegate.training.scoring import calibrate, validation_metrics


def calibrated(log_odds, truth, class_weights):
    logits = torch.tensor(np.stack([np.zeros_like(log_odds), log_odds], axis=1)).float()
    calibration, examples = Calibration(2), Examples([], {"idh": truth}, np.arange(len(truth)))
    calibrate(calibration, logits, "idh", examples, np.array(class_weights))
    return calibration(logits).numpy(), calibration.thresholds.numpy()


@pytest.fixture(scope="module")
def overconfident():
    """One in five is positive. The evidence is N(±1, 1): half its log likelihood ratio."""
    random = np.random.default_rng(0)
    truth = (random.random(6000) < 0.2).astype(np.int64)
    evidence = random.normal(2 * truth - 1)
    return evidence, *calibrated(7 * evidence + 1, truth, [0.625, 2.5])


def test_calibration_recovers_the_true_probabilities(overconfident):
    evidence, probabilities, _ = overconfident
    assert probabilities[:, 1] == pytest.approx(expit(2 * evidence + np.log(0.2 / 0.8)), abs=0.04)


def test_thresholds_cut_where_balanced_accuracy_is_best(overconfident):
    evidence, probabilities, thresholds = overconfident
    called = (probabilities / thresholds).argmax(axis=1) == 1
    assert evidence[~called].max() < evidence[called].min() == pytest.approx(0, abs=0.06)


def test_without_validation_labels_calibration_only_undoes_the_class_weights():
    probabilities, _ = calibrated(np.zeros(3), np.full(3, -1), [0.625, 2.5])
    assert probabilities[0] == pytest.approx([0.8, 0.2])


def test_a_few_well_separated_patients_do_not_make_a_model_certain():
    probabilities, _ = calibrated(np.array([-1.0, -1, 1, 1]), np.array([0, 0, 1, 1]), [1.0, 1.0])
    assert expit(1) < probabilities[-1, 1] < 0.85


def test_validation_scores_patients_by_the_mean_of_their_slides():
    mutant = torch.tensor([0.9, 0.1, 0.2, 0.6, 0.99])
    examples = Examples([], {"idh": np.array([0, 0, 0, 1, -1])}, np.array([0, 0, 0, 1, 2]))
    scores = validation_metrics({"idh": torch.stack([1 - mutant, mutant], dim=1).log()}, examples)
    assert scores == pytest.approx({"idh_auroc": 1, "auroc": 1, "loss": -np.log(0.6)})
