"""Joins the two magnifications into the inputs of the molecular and histology branches."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from slidegate.models.batch import Batch, Layout
from slidegate.models.interface import Blueprint
from slidegate.models.layers import PairProjection

_EPSILON = 1e-8


class Disentangler(nn.Module):
    """Four MLPs give each branch's shared and independent features: S_m, I_m, S_h, I_h."""

    def __init__(self, blueprint: Blueprint, branches: int) -> None:
        super().__init__()
        self.width, dropout = blueprint.settings.width, blueprint.settings.dropout
        self.magnification_weights = nn.Parameter(torch.ones(1 + blueprint.context, 2 * branches))
        self.first_layers = PairProjection(blueprint, 2 * branches * self.width)
        self.activation = nn.Sequential(nn.GELU(), nn.Dropout(dropout))
        self.second_layers = nn.ModuleList(self._linear() for _ in range(2 * branches))
        self.projections = nn.ModuleList(self._linear() for _ in range(branches))

    def forward(self, batch: Batch) -> tuple[list[Tensor], list[Tensor]]:
        """Return each branch's input, and the MLPs' outputs. All are (T, width)."""
        weights = self.magnification_weights[..., None].expand(-1, -1, self.width).flatten(1)
        hidden = self.activation(self.first_layers(batch, weights)).split(self.width, dim=1)
        parts = [layer(x) for layer, x in zip(self.second_layers, hidden, strict=True)]
        branches = zip(self.projections, parts[::2], parts[1::2], strict=True)
        return [project(shared + independent) for project, shared, independent in branches], parts

    def _linear(self) -> nn.Linear:
        return nn.Linear(self.width, self.width)


class PlainFusion(nn.Module):
    """For ablations: one MLP on the concatenated or added magnifications feeds every branch."""

    def __init__(self, blueprint: Blueprint, branches: int) -> None:
        super().__init__()
        settings = blueprint.settings
        self.branches, self.adds = branches, settings.fusion == "add"
        inputs = blueprint.model_copy(update={"context": False}) if self.adds else blueprint
        self.first_layer = PairProjection(inputs, settings.width)
        self.rest = nn.Sequential(
            nn.GELU(), nn.Dropout(settings.dropout), nn.Linear(settings.width, settings.width)
        )

    def forward(self, batch: Batch) -> tuple[list[Tensor], list[Tensor]]:
        if self.adds and batch.context_features is not None:
            added = batch.features + batch.context_features[batch.context_index]
            batch = replace(batch, features=added)
        return [self.rest(self.first_layer(batch))] * self.branches, []


def disentanglement_loss(parts: list[Tensor], layout: Layout, form: str = "full") -> Tensor:
    """Eq. 1 for each bag, (B,), from S_m, I_m, S_h and I_h."""
    shared_m, independent_m, shared_h, independent_h = parts

    def distance(first: Tensor, second: Tensor) -> Tensor:
        per_tile = torch.linalg.vector_norm(first - second, dim=1, dtype=torch.float32)
        return torch.linalg.vector_norm(layout.pad(per_tile), dim=1)  # type: ignore[no-any-return]

    between = [] if form == "v1" else [distance(independent_m, independent_h)]
    within = (
        []
        if form == "v2"
        else [distance(independent_m, shared_m), distance(independent_h, shared_h)]
    )
    return distance(shared_m, shared_h) / (sum(between + within) + _EPSILON)
