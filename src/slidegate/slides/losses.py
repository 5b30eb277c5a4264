"""How much of a slide's tissue its mask leaves out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

LARGE_LOSS = 0.2
LOSS_COLUMNS = ("lost_to_ink", "lost_to_blur")


@dataclass(frozen=True)
class TissueLoss:
    """Shares of the tiles that hold tissue. The fields' names are those of our tables' columns."""

    lost_to_ink: float
    lost_to_blur: float

    @property
    def is_large(self) -> bool:
        """Whether someone should look at the slide."""
        return self.lost_to_ink + self.lost_to_blur >= LARGE_LOSS

    def __str__(self) -> str:
        return f"{self.lost_to_ink:.0%} of its tissue to ink and {self.lost_to_blur:.0%} to blur"


def large_loss(row: Mapping[str, Any]) -> TissueLoss | None:
    """The loss that a row of one of our tables gives, if it is large. Its cells may be empty."""
    loss = TissueLoss(*(float(row.get(name) or 0) for name in LOSS_COLUMNS))
    return loss if loss.is_large else None
