"""The DCC loss: a marker and a histology feature should rest on the same tiles (Eq. 10 to 12)."""

import torch
from torch import Tensor

from slidegate.models.batch import Layout

FIRST_SHARE = 1 / 3
DECAY = 0.85
DECAY_EPOCHS = 10
TEMPERATURE = 0.25
"""Width of the smooth step, in standard deviations of a bag's confidences."""


def tile_confidence(tiles: Tensor, attention: Tensor, class_weights: Tensor) -> Tensor:
    """Eq. 10: each tile's share (T,) of a class's logit."""
    return attention * (tiles * class_weights).sum(dim=1)


def top_count(sizes: Tensor, epoch: int) -> Tensor:
    """Eq. 12: how many tiles of each bag are compared."""
    return (sizes * (FIRST_SHARE * DECAY ** (epoch // DECAY_EPOCHS))).round().long().clamp(min=1)


def top_overlap(
    first: Tensor, second: Tensor, layout: Layout, top: Tensor, temperature: float = TEMPERATURE
) -> tuple[Tensor, Tensor]:
    """Eq. 11 for each bag: with a sigmoid in place of its indicator, and exactly. Both are (B,)."""
    padded = torch.stack([layout.pad(first), layout.pad(second)])
    mask, sizes = layout.mask, layout.sizes[:, None]
    centred = (padded - padded.sum(dim=2, keepdim=True) / sizes) * mask
    spread = torch.linalg.vector_norm(centred, dim=2, keepdim=True) / sizes.sqrt()
    scores = centred / spread.clamp(min=1e-12)

    ranked, order = scores.masked_fill(~mask, -torch.inf).sort(dim=2, descending=True)
    hard = order.argsort(dim=2) < top[:, None]
    neighbours = torch.stack([top - 1, top], dim=1).minimum(sizes - 1).expand(2, -1, -1)
    boundary = ranked.gather(2, neighbours).mean(dim=2, keepdim=True)
    soft = torch.sigmoid((scores - boundary) / temperature)

    smooth = (hard * soft.flip(0)).sum(dim=(0, 2)) / (2 * top)
    exact = (hard[0] & hard[1]).sum(dim=1) / top
    return torch.where(layout.sizes > top, smooth, 1), exact
