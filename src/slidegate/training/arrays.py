"""Trains a model on bags that are arrays in memory, with the loop that studies use."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray

from slidegate.cohorts.splits import split_patients
from slidegate.errors import InputError, listing
from slidegate.features.bags import Bag
from slidegate.models.batch import Batch
from slidegate.models.classifier import Classifier
from slidegate.models.interface import Blueprint
from slidegate.study.base import Section
from slidegate.study.learning import Model, Split, Training
from slidegate.study.scheme import Scheme, Task
from slidegate.study.unused import unused_by_models
from slidegate.study.user_code import names_a_class, read_code
from slidegate.training.checkpoints import Metrics
from slidegate.training.examples import Examples, HeldBag, Numbers
from slidegate.training.loop import Trainer
from slidegate.training.scoring import probabilities_of

_TASK = "label"
_LEAST_BAGS_IN_A_CLASS, _MOST_UNNAMED_CLASSES = 3, 10


class Settings(Section):
    model: Model
    training: Training
    split: Split


@dataclass(frozen=True)
class FittedModel:
    """A model that was trained on bags in memory."""

    classifier: Classifier
    classes: NDArray[Any]
    """The distinct labels, sorted."""
    history: list[Metrics]

    def probabilities(self, bags: Sequence[ArrayLike]) -> NDArray[np.float64]:
        """Return the calibrated probabilities, as (bags, classes)."""
        examples = Examples(self._held(bags), {}, np.arange(len(bags)))
        return probabilities_of(self.classifier, examples)[_TASK]

    def predict(self, bags: Sequence[ArrayLike]) -> NDArray[Any]:
        """Return each bag's label, decided with the same thresholds as in a study."""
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
    """Train on bags, each an array (instances, features), with one label for each bag."""
    model, training = settings.model, settings.training
    _require_used(settings)
    classes, numbers = _classes_of(labels, len(bags))
    held = _held(bags, np.shape(bags[0])[-1])
    table = pd.DataFrame({"patient_id": range(len(bags)), _TASK: numbers.astype(str)})
    split = settings.split.model_copy(update={"test": 0, "seed": training.seed})
    parts = split_patients(table, [_TASK], split).groupby("part")["patient_id"]

    def examples(part: str) -> Examples:
        rows = parts.get_group(part).to_numpy()
        return Examples([held[row] for row in rows], {_TASK: numbers[rows]}, np.arange(len(rows)))

    scheme = Scheme(tasks={_TASK: Task(classes=[str(n) for n in range(len(classes))])})
    features = held[0].bag.features.shape[1]
    code = read_code(model.name, Path()) if names_a_class(model.name) else None
    blueprint = Blueprint(
        scheme=scheme, settings=model, features=features, context=False, code=code
    )
    classifier, record = Trainer(blueprint, training, examples("train")).fit(examples("validation"))
    return FittedModel(classifier, classes, record.history)


def _require_used(settings: Settings) -> None:
    model = settings.model
    problems = list(unused_by_models(model, [model]))
    of_studies = {
        "model.column": model.column,
        "model.magnification": model.magnification == "low",
        "model.without": model.without,
        "training.repeats": settings.training.repeats > 1,
    }
    problems += [f"{key} needs a study" for key, is_given in of_studies.items() if is_given]
    if problems:
        raise InputError("\n".join(problems))


def _classes_of(given: ArrayLike, bags: int) -> tuple[NDArray[Any], Numbers]:
    """Return the distinct labels, and each bag's place among them."""
    labels = np.asarray(given)  # Among texts, this turns a NaN into "nan".
    if missing := [n for n, label in enumerate(labels.ravel()) if _is_missing(label)]:
        raise InputError(f"These bags have no label: {listing(missing, 5)}. Leave them out.")
    if labels.shape != (bags,) or len(set(labels.tolist())) < 2:
        raise InputError(f"Give one label for each of the {bags} bags, of two kinds or more.")
    classes, numbers, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    found = f"The {bags} labels have {len(classes)} different values ({listing(classes, 3)})"
    if _are_measurements(classes.tolist()):
        raise InputError(
            f"{found}, so they look like measurements, not classes. Group them into classes or, "
            "if they are classes, give them as text."
        )
    if np.median(sizes) < _LEAST_BAGS_IN_A_CLASS:
        raise InputError(
            f"{found}, and most of those have under {_LEAST_BAGS_IN_A_CLASS} bags, which is too "
            "few to learn from. Group the labels into larger classes."
        )
    return classes, numbers


def _is_missing(label: Any) -> bool:
    return pd.isna(label) or str(label).strip().lower() in {"", "nan", "na", "n/a"}


def _are_measurements(values: list[Any]) -> bool:
    """Numbers, unless they are a few whole ones, or count up from 0 or 1 as class numbers do."""
    if not all(isinstance(value, int | float) for value in values) or len(values) == 2:
        return False
    counts_up = values[0] in {0, 1} and values[-1] - values[0] == len(values) - 1
    is_whole = all(float(value).is_integer() for value in values)
    return not is_whole or (len(values) > _MOST_UNNAMED_CLASSES and not counts_up)


def _held(bags: Sequence[ArrayLike], features: int) -> list[HeldBag]:
    arrays: list[NDArray[Any]] = [np.asarray(bag, np.float32) for bag in bags]
    for number, array in enumerate(arrays):
        if array.shape[1:] != (features,) or not len(array) or not np.isfinite(array).all():
            raise InputError(
                f"Bag {number} must be finite numbers, in one row or more of {features}. "
                f"Its shape is {array.shape}."
            )
    return [HeldBag(Bag(array)) for array in arrays]
