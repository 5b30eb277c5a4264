"""Trains a model on bags that are arrays in memory, with the loop that studies use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray

from slidegate.cohorts.splits import split_patients
from slidegate.errors import InputError
from slidegate.features.bags import Bag
from slidegate.models.batch import Batch
from slidegate.models.classifier import Classifier
from slidegate.models.interface import Blueprint
from slidegate.study.base import Section
from slidegate.study.learning import Model, Split, Training
from slidegate.study.scheme import Scheme, Task
from slidegate.training.checkpoints import Metrics
from slidegate.training.examples import Examples, HeldBag
from slidegate.training.loop import Trainer
from slidegate.training.scoring import probabilities_of

_TASK = "label"


class Settings(Section):
    model: Model
    training: Training
    split: Split


@dataclass(frozen=True)
class FittedModel:
    classifier: Classifier
    classes: NDArray[Any]
    """The distinct labels, sorted."""
    history: list[Metrics]

    def probabilities(self, bags: Sequence[ArrayLike]) -> NDArray[np.float64]:
        """(bags, classes), calibrated."""
        examples = Examples(self._held(bags), {}, np.arange(len(bags)))
        return probabilities_of(self.classifier, examples)[_TASK]

    def predict(self, bags: Sequence[ArrayLike]) -> NDArray[Any]:
        """Each bag's label, decided as a study's are."""
        ratios = self.probabilities(bags) / self.classifier.thresholds()[_TASK]
        return np.asarray(self.classes[ratios.argmax(axis=1)])

    @torch.no_grad()
    def attention(self, bag: ArrayLike) -> dict[str, NDArray[np.float32]]:
        """For each attention layer: a weight per instance. They sum to 1."""
        batch = Batch.of([self._held([bag])[0].bag]).to(self.classifier.tile_scale.mean.device)
        weights = self.classifier.eval()(batch).attention
        return {name: values.cpu().numpy() for name, values in weights.items()}

    def _held(self, bags: Sequence[ArrayLike]) -> list[HeldBag]:
        return _held(bags, self.classifier.blueprint.features)


def fit(bags: Sequence[ArrayLike], labels: ArrayLike, settings: Settings) -> FittedModel:
    model, training = settings.model, settings.training
    classes, numbers = np.unique(np.asarray(labels), return_inverse=True)
    if numbers.shape != (len(bags),) or len(classes) < 2 or pd.isna(classes).any():
        raise InputError(f"Give one label for each of the {len(bags)} bags, of two kinds or more.")
    held = _held(bags, np.shape(bags[0])[-1])
    table = pd.DataFrame({"patient_id": range(len(bags)), _TASK: numbers.astype(str)})
    split = settings.split.model_copy(update={"test": 0, "seed": training.seed})
    parts = split_patients(table, [_TASK], split).groupby("part")["patient_id"]

    def examples(part: str) -> Examples:
        rows = parts.get_group(part).to_numpy()
        return Examples([held[row] for row in rows], {_TASK: numbers[rows]}, np.arange(len(rows)))

    scheme = Scheme(tasks={_TASK: Task(classes=[str(n) for n in range(len(classes))])})
    features = held[0].bag.features.shape[1]
    blueprint = Blueprint(scheme=scheme, settings=model, features=features, context=False)
    classifier, record = Trainer(blueprint, training, examples("train")).fit(examples("validation"))
    return FittedModel(classifier, classes, record.history)


def _held(bags: Sequence[ArrayLike], features: int) -> list[HeldBag]:
    arrays: list[NDArray[Any]] = [np.asarray(bag, np.float32) for bag in bags]
    for number, array in enumerate(arrays):
        if array.shape[1:] != (features,) or not len(array) or not np.isfinite(array).all():
            raise InputError(
                f"Bag {number} must be finite numbers, in one row or more of {features}. "
                f"Its shape is {array.shape}."
            )
    return [HeldBag(Bag(array)) for array in arrays]
