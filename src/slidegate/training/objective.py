"""The summed loss. Every term is divided by its total over the global batch, so that the
gradients of any passes and workers simply add up."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from slidegate.models.classifier import Classifier
from slidegate.models.interface import NO_LABEL, Output
from slidegate.training.examples import Numbers


def balancing_weights(labels: Numbers, classes: int) -> np.ndarray:
    """Weights under which every class that occurs counts the same."""
    counts = np.bincount(labels[labels != NO_LABEL], minlength=classes)
    return np.divide(counts.sum() / classes, counts, out=np.zeros(classes), where=counts > 0)


class Objective:
    def __init__(
        self, classifier: Classifier, labels: dict[str, Numbers], device: torch.device
    ) -> None:
        blueprint = classifier.blueprint
        self.class_weights = {
            t: balancing_weights(labels[t], len(c)) for t, c in blueprint.classes.items()
        }
        self.weights = {task: blueprint.scheme.tasks[task].weight for task in blueprint.classes}
        self.weights |= classifier.model.term_weights
        self._on_device = {
            task: torch.tensor(weights, dtype=torch.float32, device=device)
            for task, weights in self.class_weights.items()
        }
        self._slide_weights = {
            task: weights[labels[task]] * (labels[task] != NO_LABEL)
            for task, weights in self.class_weights.items()
        }

    def terms(
        self, output: Output, labels: dict[str, Tensor], step: list[int]
    ) -> dict[str, Tensor]:
        """Return this pass's part of each term. `step` lists the rows of the global batch."""
        terms = {name: values.sum() / len(step) for name, values in output.terms.items()}
        for task, logits in output.logits.items():
            summed = functional.cross_entropy(
                logits.float(),
                labels[task],
                self._on_device[task],
                ignore_index=NO_LABEL,
                reduction="sum",
            )
            terms[task] = summed / (self._slide_weights[task][step].sum() or 1)
        return terms

    def total(self, terms: dict[str, Tensor]) -> Tensor:
        return torch.stack([weight * terms[name] for name, weight in self.weights.items()]).sum()
