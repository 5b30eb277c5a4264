"""Clustering-constrained attention MIL (Lu et al. 2021)."""

import torch
from torch import Tensor
from torch.nn import functional

from slidegate.models.abmil import ABMIL
from slidegate.models.batch import Batch, Layout
from slidegate.models.interface import NO_LABEL, Blueprint, Output, Targets
from slidegate.models.layers import (
    linear_heads,
)


class CLAM(ABMIL):
    """Lu et al. 2021, single branch. The instance loss is cross-entropy, not the smooth SVM."""

    gated = True
    _SAMPLED_TILES = 8

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.instance_heads = linear_heads(blueprint.classes, self.width)
        self.term_weights = {"instances": 0.3 / 0.7}

    def forward(self, batch: Batch, targets: Targets | None = None) -> Output:
        tiles, layout = self.embed(batch), batch.layout
        output = self.attend(tiles, layout)
        if targets is None:
            return output
        losses = [
            self._instance_loss(
                self.instance_heads.of(t)(tiles), weights, targets.labels[t], layout
            )
            for t, weights in output.attention.items()
        ]
        return Output(output.logits, output.attention, {"instances": torch.stack(losses).sum(0)})

    def _instance_loss(
        self, logits: Tensor, attention: Tensor, labels: Tensor, layout: Layout
    ) -> Tensor:
        """The most attended tiles should show the bag's class, and the least attended not."""
        index = labels.clamp(min=0)[:, None, None].expand(*layout.mask.shape, 1)
        evidence = layout.pad(logits.float()).gather(2, index)[..., 0]
        rank = layout.pad(attention, -1).argsort(dim=1, descending=True).argsort(dim=1)
        sizes = layout.sizes[:, None]
        count = (sizes // 2).clamp(max=self._SAMPLED_TILES)
        top, bottom = rank < count, (rank >= sizes - count) & layout.mask
        losses = functional.softplus(-evidence) * top + functional.softplus(evidence) * bottom
        return losses.sum(dim=1) / (2 * count[:, 0]).clamp(min=1) * (labels != NO_LABEL)
