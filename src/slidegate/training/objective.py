"""The summed loss. Every term is divided by its total over the global batch, so that the
gradients of any passes and workers simply add up."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from slidegate.models.classifier import Classifier
from slidegate.models.interface import NO_LABEL, Output
from slidegate.training.examples import Numbers

_SLIDES_DRAWN = 20_000


def balancing_weights(labels: Numbers, classes: int) -> np.ndarray:
    """Weights under which every class that occurs counts the same."""
    counts = np.bincount(labels[labels != NO_LABEL], minlength=classes)
    return np.where(counts, counts.sum() / classes / counts.clip(min=1), 0)


def cancelled_weights(labels: Numbers, weights: np.ndarray, batch_size: int) -> np.ndarray:
    """For each class: the log of the weight that it really gets, over the one that it should.

    A step's weights are divided by their sum, so a small step cancels them in part, and a step of
    one slide wholly. Added to the logits in training, these make up for that (the logit adjustment
    of Menon et al., ICLR 2021). Unlike a larger weight, they are not undone by clipping.
    """
    random, batch_size = np.random.default_rng(0), min(batch_size, len(labels))
    epochs = random.permuted(np.tile(labels, (1 + _SLIDES_DRAWN // len(labels), 1)), axis=1)
    steps = np.pad(epochs, [(0, 0), (0, -len(labels) % batch_size)], constant_values=NO_LABEL)
    steps = steps.reshape(-1, batch_size)
    known = steps != NO_LABEL
    slide_weights = weights[steps] * known
    shares = slide_weights / slide_weights.sum(axis=1, keepdims=True).clip(min=1e-12)
    # With their weights, all classes would have the same total.
    totals = np.bincount(steps[known], shares[known], len(weights))
    return np.log(np.where(totals, totals / totals.max(initial=1e-12), 1))


class Objective:
    """The training loss: each task's class-balanced cross-entropy, and the model's extra terms."""

    def __init__(self, classifier: Classifier, labels: dict[str, Numbers], batch_size: int) -> None:
        blueprint = classifier.blueprint
        self.class_weights = {
            task: balancing_weights(labels[task], len(classes))
            for task, classes in blueprint.classes.items()
        }
        self._adjustments = {
            task: torch.tensor(cancelled_weights(labels[task], weights, batch_size)).to(
                classifier.tile_scale.mean
            )
            for task, weights in self.class_weights.items()
        }
        self.weights = {task: blueprint.scheme.tasks[task].weight for task in blueprint.classes}
        self.weights |= classifier.model.term_weights
        by_task = [w[labels[t]] * (labels[t] != NO_LABEL) for t, w in self.class_weights.items()]
        self._slide_weights = np.stack([*by_task, np.ones_like(by_task[0])])

    def shares(self, rows: list[int], step: list[int]) -> Tensor:
        """(tasks + 1, B): these rows' share of the global batch `step` in each task's loss, and
        then in the auxiliary terms."""
        totals = self._slide_weights[:, step].sum(axis=1, keepdims=True)
        return torch.tensor(self._slide_weights[:, rows] / np.where(totals, totals, 1)).float()

    def terms(self, output: Output, labels: dict[str, Tensor], shares: Tensor) -> dict[str, Tensor]:
        """Return this pass's part of each term."""
        terms = {name: (values * shares[-1]).sum() for name, values in output.terms.items()}
        for task, logits in output.logits.items():
            adjusted = logits.float() + self._adjustments[task]
            losses = functional.cross_entropy(
                adjusted, labels[task], ignore_index=NO_LABEL, reduction="none"
            )
            terms[task] = (losses * shares[list(self.class_weights).index(task)]).sum()
        return terms

    def total(self, terms: dict[str, Tensor]) -> Tensor:
        """Return the weighted sum of the terms."""
        return torch.stack([weight * terms[name] for name, weight in self.weights.items()]).sum()
