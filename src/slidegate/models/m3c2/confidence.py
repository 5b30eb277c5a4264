"""The DCC loss: a marker and a histology feature should rest on the same tiles (Eq. 10 to 12)."""

import torch
from torch import Tensor

from slidegate.models.batch import Layout

FIRST_SHARE = 1 / 3
DECAY = 0.85
DECAY_EPOCHS = 10
TEMPERATURE = 0.2
"""Width of the smooth step, in interquartile ranges of a bag's confidences."""


def tile_confidence(tiles: Tensor, attention: Tensor, class_weights: Tensor) -> Tensor:
    """Eq. 10: each tile's share (T,) of a class's logit."""
    return attention * (tiles * class_weights).sum(dim=1)


def top_count(sizes: Tensor, epoch: int | Tensor) -> Tensor:
    """Eq. 12: how many tiles of each bag are compared."""
    return (sizes * (FIRST_SHARE * DECAY ** (epoch // DECAY_EPOCHS))).round().long().clamp(min=1)


def top_overlap(
    first: Tensor, second: Tensor, layout: Layout, top: Tensor, temperature: float = TEMPERATURE
) -> tuple[Tensor, Tensor]:
    """Eq. 11 for each bag: with a sigmoid in place of its indicator, and exactly. Both are (B,)."""
    scores, sizes = torch.stack([layout.pad(first), layout.pad(second)]), layout.sizes[:, None]
    ranked, order = scores.masked_fill(~layout.mask, -torch.inf).sort(dim=2, descending=True)
    quartiles = torch.cat([(sizes - 1) // 4, sizes - 1 - (sizes - 1) // 4], dim=1)
    high, low = ranked.gather(2, quartiles.long().expand(2, -1, -1)).split(1, dim=2)
    # Under peaked attention a standard deviation would be that of the top few tiles alone.
    spread = (high - low).maximum(0.01 * (high.abs() + low.abs())).clamp(min=1e-12)

    hard = order.argsort(dim=2) < top[:, None]
    neighbours = torch.stack([top - 1, top], dim=1).minimum(sizes - 1).expand(2, -1, -1)
    boundary = ranked.gather(2, neighbours).mean(dim=2, keepdim=True)
    soft = torch.sigmoid((scores - boundary) / (temperature * spread))

    smooth = (hard * soft.flip(0)).sum(dim=(0, 2)) / (2 * top)
    exact = (hard[0] & hard[1]).sum(dim=1) / top
    return torch.where(layout.sizes > top, smooth, 1), exact
