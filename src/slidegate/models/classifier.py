"""A model with what surrounds it: standardised inputs and calibrated outputs."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Self

import safetensors.torch
import torch
from torch import Tensor, nn

from slidegate.models.batch import Batch
from slidegate.models.catalogue import entry_of
from slidegate.models.interface import BagModel, Blueprint, Output, Targets
from slidegate.models.layers import PerTask

# A feature that hardly varies in training must not be blown up at another hospital.
_LEAST_RELATIVE_DEVIATION = 0.05


def as_bytes(module: nn.Module) -> bytes:
    """Return the weights as a safetensors file, which takes no tensors that share their memory."""
    state = module.state_dict()
    return safetensors.torch.save({name: t.contiguous().clone() for name, t in state.items()})


class Standardiser(nn.Module):
    """Scales each feature to the mean and the deviation that it had in training."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def fit(self, chunks: Iterable[Tensor]) -> None:
        count, sums = 0, self.mean.new_zeros(2, len(self.mean), dtype=torch.float64)
        for chunk in chunks:
            values = chunk.double()
            count += len(values)
            sums += torch.stack([values.sum(0), values.square().sum(0)])
        mean, square = sums / count
        deviation = (square - mean**2).clamp(min=0).sqrt()
        self.mean.copy_(mean)
        if floor := _LEAST_RELATIVE_DEVIATION * float(deviation.mean()):
            self.scale.copy_(1 / deviation.clamp(min=floor))

    def forward(self, features: Tensor) -> Tensor:
        return torch.addcmul(-self.mean * self.scale, features, self.scale)


class Calibration(nn.Module):
    """Turns one task's logits into probabilities, and holds its decision thresholds."""

    scale: Tensor
    shift: Tensor
    thresholds: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("shift", torch.zeros(classes))
        self.register_buffer("thresholds", torch.full((classes,), 1 / classes))

    def forward(self, logits: Tensor) -> Tensor:
        # In 64 bits, confident slides keep their order and do not all round to 1.
        return (logits.double() * self.scale + self.shift).softmax(dim=1)


class Classifier(nn.Module):
    """A bag model with its input scaling and the calibration of each task."""

    def __init__(self, blueprint: Blueprint, feature_dropout: float = 0.0) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.tile_scale = Standardiser(blueprint.features)
        self.context_scale = Standardiser(blueprint.features)
        self.feature_dropout = nn.Dropout(feature_dropout)
        build = resolve_name(f"slidegate.models.{entry_of(blueprint.settings.name).class_path}")
        self.model: BagModel = build(blueprint)
        self.calibration = PerTask({t: Calibration(len(c)) for t, c in blueprint.classes.items()})

    @classmethod
    def load(cls, blueprint: Blueprint, path: Path) -> Self:
        classifier = cls(blueprint)
        classifier.load_state_dict(safetensors.torch.load_file(path))
        return classifier.eval()

    def save(self, path: Path) -> None:
        path.write_bytes(as_bytes(self))

    def thresholds(self) -> dict[str, list[float]]:
        tasks = self.calibration.tasks
        return {task: self.calibration.of(task).get_buffer("thresholds").tolist() for task in tasks}

    def forward(self, batch: Batch, targets: Targets | None = None) -> Output:
        features, context = self.feature_dropout(self.tile_scale(batch.features)), None
        if batch.context_features is not None:
            context = self.feature_dropout(self.context_scale(batch.context_features))
        output: Output = self.model(
            replace(batch, features=features, context_features=context), targets
        )
        return output
