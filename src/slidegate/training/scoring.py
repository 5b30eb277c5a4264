"""A model's outputs on examples, its validation score, and its calibration."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from slidegate.evaluation.metrics import Scored, metric
from slidegate.models.classifier import Calibration, Classifier
from slidegate.models.interface import NO_LABEL
from slidegate.training.examples import Examples
from slidegate.training.objective import balancing_weights
from slidegate.training.team import Team

# Pulls a calibration towards doing nothing but undo the class weights, as a few patients would.
_CALIBRATION_PRIOR = 2.0
_ALONE = Team()


@torch.no_grad()
def logits_of(
    classifier: Classifier, examples: Examples, team: Team = _ALONE, *, bfloat16: bool = False
) -> dict[str, Tensor]:
    """Return (slides, classes) for each task, on the CPU. The team scores each slide once."""
    device = classifier.tile_scale.mean.device
    classes = classifier.blueprint.classes
    logits = {
        task: torch.zeros(len(examples), len(c), device=device) for task, c in classes.items()
    }
    passes = examples.passes(team.share(list(range(len(examples)))), device)
    classifier.eval()
    for rows, (batch, _) in zip(passes, examples.batches(passes, device), strict=True):
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            output = classifier(batch)
        for task, values in output.logits.items():
            logits[task][rows] = values.float()
    return {task: team.add_up(values).cpu() for task, values in logits.items()}


def probabilities_of(classifier: Classifier, examples: Examples) -> dict[str, NDArray[np.float64]]:
    """Calibrated, and always in float32, so that every machine gives the same."""
    device = classifier.tile_scale.mean.device
    return {
        task: classifier.calibration.of(task)(logits.to(device)).cpu().numpy()
        for task, logits in logits_of(classifier, examples).items()
    }


def validation_metrics(logits: dict[str, Tensor], examples: Examples) -> dict[str, float]:
    """Each task's AUROC per patient, their mean, and the mean balanced log loss."""
    aurocs, losses = {}, []
    for task, labels in examples.patient_labels().items():
        known = labels != NO_LABEL
        if task not in logits or not known.any():
            continue
        probabilities = _per_patient(logits[task].double().softmax(dim=1), examples).numpy()[known]
        truth = labels[known]
        weights = balancing_weights(truth, probabilities.shape[1])[truth]
        surprise = -np.log(probabilities[np.arange(len(truth)), truth].clip(1e-12))
        losses.append(np.average(surprise, weights=weights))
        # A class that validation lacks is left out, so that the others still guide training.
        scored = Scored(truth, probabilities, probabilities.argmax(axis=1))
        if len(present := np.unique(truth)) > 1:
            aurocs[f"{task}_auroc"] = float(
                np.mean([metric("auroc", scored, c)[0] for c in present])
            )
    mean_auroc = float(np.mean(list(aurocs.values()) or [0.5]))
    return aurocs | {"auroc": mean_auroc, "loss": float(np.mean(losses or [0]))}


def calibrate(
    calibration: Calibration,
    logits: Tensor,
    task: str,
    examples: Examples,
    class_weights: np.ndarray,
) -> None:
    """Fit a temperature and a shift per class on validation patients, and set the thresholds.

    A class's threshold is its mean probability. Choosing the class furthest above its threshold
    gives the best balanced accuracy when the probabilities are calibrated.
    """
    truth = torch.from_numpy(examples.patient_labels()[task])
    seen = class_weights > 0
    prior = torch.from_numpy(-np.log(np.where(seen, class_weights, class_weights.max() * 10 or 1)))
    change = torch.zeros(1 + len(prior), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([change], max_iter=50, line_search_fn="strong_wolfe")

    def probabilities() -> Tensor:
        return _per_patient(
            (logits * change[0].exp() + prior + change[1:]).softmax(dim=1), examples
        )

    def loss() -> Tensor:
        optimiser.zero_grad()
        logs = probabilities().clamp(min=1e-12).log()
        value = functional.nll_loss(logs, truth, ignore_index=NO_LABEL, reduction="sum")
        value = value + _CALIBRATION_PRIOR * change.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    with torch.no_grad():
        calibration.scale.copy_(change[0].exp())
        calibration.shift.copy_(prior + change[1:])
        calibration.thresholds.copy_(probabilities().mean(dim=0).clamp(min=0.01))


def _per_patient(values: Tensor, examples: Examples) -> Tensor:
    patients = torch.from_numpy(examples.patients)
    sums = values.new_zeros(int(patients.max()) + 1, values.shape[1]).index_add(0, patients, values)
    return sums / patients.bincount()[:, None]
