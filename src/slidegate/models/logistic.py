"""The simplest baseline: a linear model on mean features."""

import torch
from torch import nn

from slidegate.models.batch import Batch
from slidegate.models.interface import BagModel, Blueprint, Output, Targets
from slidegate.models.layers import (
    linear_heads,
)


class Logistic(BagModel):
    """Ridge logistic regression on the bag's mean features, at each magnification."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.heads = linear_heads(blueprint.classes, blueprint.features * (1 + blueprint.context))
        self.task_weights = [blueprint.scheme.tasks[task].weight for task in self.heads.tasks]
        self.term_weights = {"penalty": blueprint.settings.penalty}
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, batch: Batch, targets: Targets | None = None) -> Output:
        pooled = batch.layout.pool(batch.features)
        if batch.context_features is not None:
            context = batch.layout.pool(batch.context_features[batch.context_index])
            pooled = torch.cat([pooled, context], dim=1)
        logits = {task: self.heads.of(task)(pooled) for task in self.heads.tasks}
        squares = [head.get_parameter("weight").square().sum() for head in self.heads]
        # Weighted like the tasks' losses, so that every task is penalised alike.
        penalty = torch.stack(
            [w * s for w, s in zip(self.task_weights, squares, strict=True)]
        ).sum()
        return Output(logits, terms={"penalty": penalty.expand(len(pooled))} if targets else {})
