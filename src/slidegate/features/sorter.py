"""Runs a trained tissue classifier on tiles."""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from slidegate.features.encoder import TileEncoder
from slidegate.features.tissue import HEAD, TissueCard


class TissueSorter:
    """Gives each tile a probability for each class of tissue."""

    def __init__(self, card: TissueCard, weights: Path, *, exact: bool) -> None:
        self._backbone = TileEncoder(card.network, weights, size=card.size, exact=exact)
        state = safetensors.torch.load_file(weights)
        self._head = [state[f"{HEAD}.{n}"].to(self._backbone.device) for n in ("weight", "bias")]

    @torch.inference_mode()
    def __call__(self, tiles: NDArray[np.uint8] | Tensor) -> NDArray[np.float32]:
        """Map RGB tiles (B, H, W, 3) to class probabilities (B, classes)."""
        logits = functional.linear(self._backbone(tiles)[0].float(), *self._head)
        return logits.softmax(dim=1).cpu().numpy()
