"""Fits a task's calibration, so that its probabilities are those of patients like the study's."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from slidegate.models.classifier import Calibration
from slidegate.models.interface import NO_LABEL
from slidegate.training.examples import Examples, Numbers
from slidegate.training.scoring import per_patient

# The size of a network's logits says more of how long it trained than of how sure it may be. So,
# until the patients say otherwise, the log odds between two classes get this root mean square.
_USUAL_LOG_ODDS = 1.5
_SCALE_PRIOR, _SHIFT_PRIOR = 2.0, 0.04
_LEAST_SQUARE = 0.1  # Logits that hardly differ from zero are not blown up.
_UNSEEN_CLASS = 0.1  # Patients, in a class that has none.


def calibrate(
    calibration: Calibration, logits: Tensor, task: str, validation: Examples, others: Numbers
) -> None:
    """Fit a temperature and a shift per class on validation patients, and set the thresholds.

    `logits` are the validation slides', from a model that learnt with balanced classes. `others`
    are the labels of its training patients, who help to tell how common each class is.

    A class's threshold is its mean probability. Choosing the class furthest above its threshold
    gives the best balanced accuracy when the probabilities are calibrated.
    """
    truth, classes = validation.patient_labels()[task], logits.shape[1]
    present = _counts(truth, classes)
    sizes = (present + _counts(others, classes)).clamp(min=_UNSEEN_CLASS)
    prevalence = sizes / sizes.sum()
    # Each class counts as in the whole cohort: by chance it may be twice as rare in so few.
    weights = prevalence * present.sum().clamp(min=1)
    usual = _USUAL_LOG_ODDS / (2 * logits.double().var(dim=1).mean() + _LEAST_SQUARE).sqrt()
    change = torch.zeros(1 + classes, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([change], max_iter=50, line_search_fn="strong_wolfe")

    def fitted() -> tuple[Tensor, Tensor, Tensor]:
        scale, shift = usual * change[0].exp(), prevalence.log() + change[1:]
        return scale, shift, per_patient((logits * scale + shift).softmax(dim=1), validation)

    def loss() -> Tensor:
        optimiser.zero_grad()
        _, shift, probabilities = fitted()
        value = functional.nll_loss(
            probabilities.clamp(min=1e-12).log(),
            torch.from_numpy(truth),
            weights / present.clamp(min=1),
            ignore_index=NO_LABEL,
            reduction="sum",
        )
        # A class that validation lacks stands in as patients of whom the model can say nothing.
        value = value - (weights * shift.log_softmax(dim=0))[present == 0].sum()
        value = value + _SCALE_PRIOR * change[0] ** 2 + _SHIFT_PRIOR * change[1:].square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    with torch.no_grad():
        scale, shift, probabilities = fitted()
        calibration.scale.copy_(scale)
        calibration.shift.copy_(shift)
        calibration.thresholds.copy_(probabilities.mean(dim=0).clamp(min=0.01))


def _counts(labels: Numbers, classes: int) -> Tensor:
    return torch.from_numpy(np.bincount(labels[labels != NO_LABEL], minlength=classes)).double()
