"""A model's outputs on examples, and its validation score."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from slidegate.evaluation.metrics import Scored, metric
from slidegate.models.classifier import Classifier
from slidegate.models.interface import NO_LABEL
from slidegate.training.examples import Examples
from slidegate.training.objective import balancing_weights
from slidegate.training.process_group import ProcessGroup

_ALONE = ProcessGroup()


@torch.no_grad()
def logits_of(
    classifier: Classifier,
    examples: Examples,
    group: ProcessGroup = _ALONE,
    *,
    bfloat16: bool = False,
) -> dict[str, Tensor]:
    """Return (slides, classes) for each task, on the CPU. The group scores each slide once."""
    device = classifier.tile_scale.mean.device
    classes = classifier.blueprint.classes
    logits = {
        task: torch.zeros(len(examples), len(c), device=device) for task, c in classes.items()
    }
    passes = examples.passes(group.share(list(range(len(examples)))), device)
    classifier.eval()
    for rows, (batch, _) in zip(passes, examples.batches(passes, device), strict=True):
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            output = classifier(batch)
        for task, values in output.logits.items():
            logits[task][rows] = values.float()
    return {task: group.add_up(values).cpu() for task, values in logits.items()}


def probabilities_of(classifier: Classifier, examples: Examples) -> dict[str, NDArray[np.float64]]:
    """Return each task's calibrated probabilities. The model runs in float32 on any machine."""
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
        probabilities = per_patient(logits[task].double().softmax(dim=1), examples).numpy()[known]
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


def per_patient(values: Tensor, examples: Examples) -> Tensor:
    """Average the rows of each patient's slides."""
    patients = torch.from_numpy(examples.patients)
    sums = values.new_zeros(int(patients.max()) + 1, values.shape[1]).index_add(0, patients, values)
    return sums / patients.bincount()[:, None]
