"""The LMP1 paper's multi-attention MIL."""

import torch
from torch import nn

from slidegate.models.batch import Batch
from slidegate.models.interface import BagModel, Blueprint, Output, Targets
from slidegate.models.layers import AttentionPool, PairProjection, linear_heads

LAYERS = ["layer 1", "layer 2", "layer 3"]


class MultiAttention(BagModel):
    """Three layers on each tile. Each is pooled by its own attention, and the three are summed.

    Dropout is off at evaluation, unlike in the authors' code. Several tasks share the attention.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        width = blueprint.settings.width
        self.layers = nn.ModuleList(
            [PairProjection(blueprint, width), nn.Linear(width, width), nn.Linear(width, width)]
        )
        self.activation = nn.Sequential(nn.ReLU(True), nn.Dropout(blueprint.settings.dropout))
        self.pools = nn.ModuleList(AttentionPool(width, bias=True) for _ in LAYERS)
        self.heads = linear_heads(blueprint.classes, width)

    def forward(self, batch: Batch, targets: Targets | None = None) -> Output:
        tiles, vectors, attention = batch, [], {}
        for name, layer, pool in zip(LAYERS, self.layers, self.pools, strict=True):
            tiles = self.activation(layer(tiles))
            vector, attention[name] = pool(tiles, batch.layout)
            vectors.append(vector)
        pooled = torch.stack(vectors).sum(dim=0)
        return Output({task: self.heads.of(task)(pooled) for task in self.heads.tasks}, attention)
