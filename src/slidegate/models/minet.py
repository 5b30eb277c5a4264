"""MI-Net (Wang et al. 2018)."""

import torch
from torch import nn

from slidegate.models.batch import Batch
from slidegate.models.interface import Blueprint, Output, Targets
from slidegate.models.layers import (
    linear_heads,
)
from slidegate.models.projected import ProjectedTiles


class MINet(ProjectedTiles):
    """Wang et al. 2018: three ever narrower layers on each tile, then the bag's maximum or mean."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.takes_maximum = blueprint.settings.name == "minet_max"
        self.layers = nn.Sequential(
            nn.Linear(self.width, self.width // 2),
            self.activation,
            nn.Linear(self.width // 2, self.width // 4),
            self.activation,
        )
        self.heads = linear_heads(blueprint.classes, self.width // 4)

    def forward(self, batch: Batch, targets: Targets | None = None) -> Output:
        tiles, layout = self.layers(self.embed(batch)), batch.layout
        pooled = layout.pad(tiles, -torch.inf).amax(1) if self.takes_maximum else layout.pool(tiles)
        return Output(self.classify(pooled))
