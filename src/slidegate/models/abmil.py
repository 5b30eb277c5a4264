"""Attention-based multiple instance learning (Ilse et al. 2018)."""

from torch import Tensor

from slidegate.models.batch import Batch, Layout
from slidegate.models.interface import Blueprint, Output, Targets
from slidegate.models.layers import (
    AttentionPool,
    PerTask,
)
from slidegate.models.projected import ProjectedTiles


class ABMIL(ProjectedTiles):
    """Ilse et al. 2018, with attention of its own for each task."""

    gated = False

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        pools = {task: AttentionPool(self.width, gated=self.gated) for task in self.heads.tasks}
        self.pools = PerTask(dict(pools))

    def forward(self, batch: Batch, targets: Targets | None = None) -> Output:
        return self.attend(self.embed(batch), batch.layout)

    def attend(self, tiles: Tensor, layout: Layout) -> Output:
        pooled = {task: self.pools.of(task)(tiles, layout) for task in self.heads.tasks}
        logits = {task: self.heads.of(task)(vector) for task, (vector, _) in pooled.items()}
        return Output(logits, {task: weights for task, (_, weights) in pooled.items()})
