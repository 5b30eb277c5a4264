"""The LMP1 paper's three kinds of augmentation, for a whole batch at once, on its device.

The paper names the kinds but not their strength.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE_TURNS = 0.15, 0.15, 0.2, 0.04
_ZOOM = 0.1
_SHARE_RESAMPLED = _SHARE_FILTERED = 0.3


def augmented(images: Tensor) -> Tensor:
    """Move, filter and recolour each image at random. Images are (B, 3, H, W), from 0 to 1."""
    return _recoloured(_filtered(_moved(images))).clamp_(0, 1)


def _moved(images: Tensor) -> Tensor:
    """A flip and quarter turns, which keep the pixels exact; for some, any angle and a zoom."""
    free = _chosen(images, _SHARE_RESAMPLED)
    turns = (_around(images, 2) + 2).floor() + free * _around(images, 0.5)
    zoom, mirror = 1 + free * _around(images, _ZOOM), 2 * _chosen(images, 0.5) - 1
    cos, sin = zoom * (turns * math.pi / 2).cos(), zoom * (turns * math.pi / 2).sin()
    still = torch.zeros_like(cos)
    matrices = torch.stack([mirror * cos, -sin, still, mirror * sin, cos, still], 1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _filtered(images: Tensor) -> Tensor:
    """Towards a blurred copy, or away from it, which sharpens."""
    blurred = functional.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
    amount = _chosen(images, _SHARE_FILTERED) * _around(images, 1)
    return images.lerp(blurred, amount[:, None, None, None])


def _recoloured(images: Tensor) -> Tensor:
    def each(values: Tensor) -> Tensor:
        return values[:, None, None, None]

    grey = images.mean(dim=1, keepdim=True)
    # A change of hue turns the colour about the grey axis.
    angle = 2 * math.pi * _around(images, _HUE_TURNS)
    across = (images.roll(1, dims=1) - images.roll(-1, dims=1)) / math.sqrt(3)
    colour = (images - grey) * each(angle.cos()) + across * each(angle.sin())
    images = grey + colour * each(1 + _around(images, _SATURATION))
    middle = grey.mean(dim=(2, 3), keepdim=True)
    images = middle + (images - middle) * each(1 + _around(images, _CONTRAST))
    return images * each(1 + _around(images, _BRIGHTNESS))


def _around(images: Tensor, reach: float) -> Tensor:
    return images.new_empty(len(images)).uniform_(-reach, reach)


def _chosen(images: Tensor, share: float) -> Tensor:
    return images.new_empty(len(images)).bernoulli_(share)
