"""The tissue classifier: a pretrained network with dropout and a new last layer."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from slidegate.features.networks import TileNetwork
from slidegate.features.presets import Recipe
from slidegate.features.tissue import HEAD


class TissueClassifier(nn.Module):
    def __init__(
        self, recipe: Recipe, weights: Path, *, size: int, classes: int, dropout: float
    ) -> None:
        super().__init__()
        self.backbone = TileNetwork(recipe, weights)
        features = self.backbone(torch.zeros(1, 3, size, size)).shape[1]
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(features, classes)
        self.requires_grad_(True)

    def forward(self, tiles: Tensor) -> Tensor:
        """(B, 3, H, W) between −1 and 1 to logits (B, classes)."""
        return self.head(self.dropout(self.backbone(tiles)))  # type: ignore[no-any-return]

    def save(self, path: Path) -> None:
        """Write the weights in the form that `TissueSorter` reads."""
        state = self.backbone.body.state_dict() | self.head.state_dict(prefix=f"{HEAD}.")
        path.write_bytes(safetensors.torch.save({k: v.contiguous() for k, v in state.items()}))
