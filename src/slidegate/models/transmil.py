"""TransMIL (Shao et al. 2021)."""

import math

import torch
from torch import Tensor, nn

from slidegate.models.batch import Batch, Layout
from slidegate.models.interface import Blueprint, Output, Targets
from slidegate.models.layers import (
    SelfAttention,
)
from slidegate.models.projected import ProjectedTiles


class TransMIL(ProjectedTiles):
    """Shao et al. 2021, with exact attention in place of Nyström's. Tile order matters to it."""

    replayable = False

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.token = nn.Parameter(torch.randn(1, self.width))
        self.first, self.second = (SelfAttention(self.width, self.dropout) for _ in range(2))
        self.positions = nn.ModuleList(
            nn.Conv2d(self.width, self.width, size, padding="same", groups=self.width)
            for size in (7, 5, 3)
        )
        self.norm = nn.LayerNorm(self.width)

    def forward(self, batch: Batch, targets: Targets | None = None) -> Output:
        bags = [self._squared(bag) for bag in self.embed(batch).float().split(batch.layout.lengths)]
        layout = Layout.of([len(bag) for bag in bags]).to(batch.features.device)
        tokens = torch.cat(bags)
        tokens = tokens + self.first(tokens, layout)
        tokens = torch.cat([self._positioned(bag) for bag in tokens.split(layout.lengths)])
        tokens = tokens + self.second(tokens, layout)
        return Output(self.classify(self.norm(tokens[layout.offsets[:-1]])))

    def _squared(self, tiles: Tensor) -> Tensor:
        """The class token, then the tiles, repeated from the start until they fill a square."""
        side = math.ceil(math.sqrt(len(tiles)))
        return torch.cat([self.token, tiles.repeat(2, 1)[: side**2]])

    def _positioned(self, tokens: Tensor) -> Tensor:
        side = math.isqrt(len(tokens) - 1)
        grid = tokens[1:].T.reshape(1, -1, side, side)
        grid = grid + sum(convolution(grid) for convolution in self.positions)
        return torch.cat([tokens[:1], grid.flatten(2)[0].T])
