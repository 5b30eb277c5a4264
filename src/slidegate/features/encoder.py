"""Runs a tile network as fast as the hardware allows."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from slidegate.errors import InputError
from slidegate.features.fusing import fold_batch_norms, fuse_for_cudnn
from slidegate.features.networks import TileNetwork
from slidegate.features.recipes import PinnedEncoder
from slidegate.runtime.hardware import best_device, has_fast_bfloat16

# On a CPU, a batch whose activations stay in the cache is the fastest.
_BATCH_PIXELS = {"cpu": 2 * 224**2, "cuda": 256 * 224**2}


class TileEncoder:
    """Turns tiles into features, on the best device. `exact` keeps all arithmetic in float32."""

    def __init__(self, pinned: PinnedEncoder, weights: Path, *, size: int, exact: bool) -> None:
        self.device = best_device()
        self.batch_size = max(
            _BATCH_PIXELS[self.device.type] // (pinned.recipe.input_size or size) ** 2, 1
        )
        self.dtype = torch.float32 if exact else _fast_dtype(self.device)
        network = TileNetwork(pinned.recipe, weights)
        # Weights in 16 bits suit convolutions. Transformers need their sums in 32.
        convolutional = not pinned.recipe.code and fold_batch_norms(network)
        self._storage = self.dtype if convolutional else torch.float32
        self._network = network.to(self.device, self._storage, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.device.type == "cuda" and convolutional and not exact:
            fuse_for_cudnn(network)
        mean, std = (
            torch.tensor(v, device=self.device) for v in (pinned.recipe.mean, pinned.recipe.std)
        )
        self._scale, self._shift = 1 / (255 * std), -mean / std
        try:
            self.width: int = self(np.zeros((1, size, size, 3), np.uint8)).shape[-1]
        except (AssertionError, ValueError) as error:
            raise InputError(f"{pinned.name} takes no {size} px tiles: {error}") from error

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @torch.inference_mode()
    def __call__(self, tiles: NDArray[np.uint8] | Tensor, views: int = 1) -> Tensor:
        """Map RGB tiles (B, H, W, 3) to float16 features (views, B, D), left on the device."""
        pixels = torch.as_tensor(tiles).to(self.device, non_blocking=True)
        normalised = torch.addcmul(self._shift, pixels, self._scale).to(self._storage)
        with (
            torch.autocast(self.device.type, self.dtype, enabled=self._storage != self.dtype),
            # By default, a GPU rounds the inputs of float32 convolutions to 10 bits.
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        ):
            features = [self._network(_view(normalised, view)) for view in range(views)]
        return torch.stack(features).half()


def _view(tiles: Tensor, number: int) -> Tensor:
    """One of the square's eight symmetries, the first being the original, as (B, 3, H, W)."""
    if number:
        turned = tiles.rot90(number % 4, (1, 2))
        tiles = (turned.flip(2) if number >= 4 else turned).contiguous()
    return tiles.permute(0, 3, 1, 2)


def _fast_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
