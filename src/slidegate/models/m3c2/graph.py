"""The CPLC graph over the markers, and the LC loss (Eq. 3 to 6)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from slidegate.models.interface import NO_LABEL


def co_occurrence(labels: Tensor) -> Tensor:
    """Eq. 4: (markers, markers) from class numbers (patients, markers).

    Any class but the first counts as present. A pair counts the patients who have both labels.
    """
    present, known = (labels > 0).float(), (labels != NO_LABEL).float()
    conditional = (present.T @ present) / (known.T @ present).clamp(min=1)
    return ((conditional + conditional.T) / 2).fill_diagonal_(1)


class LabelGraph(nn.Module):
    """Mixes each marker's features with those of the markers that occur with it."""

    def __init__(self, width: int, alpha: float) -> None:
        super().__init__()
        self.alpha = alpha
        self.weights = nn.Linear(width, width, bias=False)

    def forward(self, nodes: Tensor, adjacency: Tensor) -> Tensor:
        """Eq. 3 and its residual, on (markers, T, width)."""
        mixed = (adjacency @ self.weights(nodes).flatten(1)).view_as(nodes).relu()
        return self.alpha * mixed + (1 - self.alpha) * nodes  # type: ignore[no-any-return]


def label_correlation_loss(pooled: Tensor, adjacency: Tensor) -> Tensor:
    """Eq. 5 and 6 for each bag, (B,), from the pooled vectors (B, markers, width)."""
    unit = functional.normalize(pooled.float(), dim=2)
    cosines = torch.sum(unit[:, :, None] * unit[:, None], dim=3)
    return (cosines - adjacency).square().mean(dim=(1, 2))
