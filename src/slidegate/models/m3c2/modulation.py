"""CMG-Modu: the diagnosis gradient of one modality yields to the other's (Eq. 7 to 9)."""

from typing import Any

import torch
from torch import Tensor

from slidegate.models.interface import NO_LABEL

# Below this share of its norm, what is left of a gradient is rounding noise.
_PARALLEL = 1e-5


def perpendicular(gradient: Tensor, guide: Tensor, *, rescale: bool) -> Tensor:
    """Eq. 8 and 9 row by row on (B, width), then back to the old norm."""
    direction = torch.nn.functional.normalize(guide, dim=1, eps=1e-30)
    projected = gradient - (gradient * direction).sum(dim=1, keepdim=True) * direction
    if not rescale:
        return projected
    old, new = (torch.linalg.vector_norm(x, dim=1, keepdim=True) for x in (gradient, projected))
    return projected * torch.where(new > _PARALLEL * old, old / new, 0)


def modulate(histology: Tensor, molecular: Tensor, guide: Tensor, *, rescale: bool) -> Tensor:
    """Concatenate two (B, width) vectors, whose gradients `guide` (B,) then edits.

    Where the histology feature is present the molecular gradient yields; where it is absent the
    histology one does; where it is unknown, neither.
    """
    return _Modulation.apply(histology.float(), molecular.float(), guide, rescale)  # type: ignore[no-any-return]


class _Modulation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, histology: Tensor, molecular: Tensor, guide: Tensor, rescale: bool
    ) -> Tensor:
        ctx.guide, ctx.rescale = guide[:, None], rescale
        return torch.cat([histology, molecular], dim=1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        histology, molecular = gradient.chunk(2, dim=1)
        absent = ctx.guide == 0
        present = ~absent & (ctx.guide != NO_LABEL)
        return (
            torch.where(
                absent, perpendicular(histology, molecular, rescale=ctx.rescale), histology
            ),
            torch.where(
                present, perpendicular(molecular, histology, rescale=ctx.rescale), molecular
            ),
            None,
            None,
        )
