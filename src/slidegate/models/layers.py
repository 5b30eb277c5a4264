"""Layers that several models share. Tiles are packed: (T, width)."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention.varlen import varlen_attn

from slidegate.models.batch import Batch, Layout
from slidegate.models.interface import Blueprint

ATTENTION_WIDTH = 128
# From this length on, a call per bag costs less than attending to padding.
_LONG_BAG = 128
# With more features than patients, most of the random start is never unlearnt. So it is kept small.
_FIRST_LAYER_SCALE = 0.1


class PairProjection(nn.Module):
    """A linear layer on each tile's features joined with its context's.

    A context is projected once, however many tiles share it.
    """

    def __init__(self, blueprint: Blueprint, width: int) -> None:
        super().__init__()
        self.tile = nn.Linear(blueprint.features, width)
        self.context = (
            nn.Linear(blueprint.features, width, bias=False) if blueprint.context else None
        )
        with torch.no_grad():
            for parameter in self.parameters():
                parameter.mul_(_FIRST_LAYER_SCALE)

    def forward(self, batch: Batch, weights: Tensor | None = None) -> Tensor:
        """`weights` (2, width) scale the tile's and the context's share."""
        if weights is None:
            projected: Tensor = self.tile(batch.features)
        else:
            scaled = self.tile.weight * weights[0, :, None]
            projected = functional.linear(batch.features, scaled, self.tile.bias)
        if self.context is None or batch.context_index is None:
            return projected
        context = self.context(batch.context_features)
        context = context if weights is None else context * weights[1].to(context.dtype)
        return projected + context.index_select(0, batch.context_index)  # type: ignore[no-any-return]


def self_attention(qkv: Tensor, layout: Layout) -> Tensor:
    """Exact attention inside each bag: (T, 3, heads, size) to (T, heads, size)."""
    longest = layout.mask.shape[1]
    if qkv.is_cuda and qkv.dtype == torch.bfloat16:
        (query, key, value), offsets = qkv.unbind(1), layout.offsets
        return cast(Tensor, varlen_attn(query, key, value, offsets, offsets, longest, longest))
    if longest >= _LONG_BAG:
        return torch.cat([_attend(bag[None])[0] for bag in qkv.split(layout.lengths)])
    return layout.pack(_attend(layout.pad(qkv), layout.mask[:, None, None]))


def _attend(qkv: Tensor, mask: Tensor | None = None) -> Tensor:
    query, key, value = qkv.permute(2, 0, 3, 1, 4)
    return functional.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2)


class SelfAttention(nn.Module):
    """The residual update of pre-norm attention. No dropout on its weights: that is 3x slower."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        # Wide heads cost less: fewer scores to exponentiate for the same products.
        self.head_size = next(
            size for size in (128, 64, 32) if width % (2 * size) == 0 or size == 32
        )
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))

    def forward(self, tiles: Tensor, layout: Layout) -> Tensor:
        qkv = self.qkv(self.norm(tiles)).view(len(tiles), 3, -1, self.head_size)
        return self.out(self_attention(qkv, layout).flatten(1))  # type: ignore[no-any-return]


class TransformerBlock(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.attention = SelfAttention(width, dropout)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, width),
            nn.Dropout(dropout),
        )

    def forward(self, tiles: Tensor, layout: Layout) -> Tensor:
        tiles = tiles + self.attention(tiles, layout)
        return tiles + self.mlp(tiles)  # type: ignore[no-any-return]


class AttentionPool(nn.Module):
    """Ilse et al.'s pooling, which is M3C2's Eq. 2. CLAM gates it."""

    def __init__(self, width: int, *, gated: bool = False, bias: bool = False) -> None:
        super().__init__()
        self.v = nn.Linear(width, ATTENTION_WIDTH, bias=bias)
        self.gate = nn.Linear(width, ATTENTION_WIDTH) if gated else None
        self.w = nn.Linear(ATTENTION_WIDTH, 1, bias=False)

    def forward(self, tiles: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        """Return the pooled vectors (B, width) and the tiles' weights (T,)."""
        hidden = self.v(tiles).tanh_()
        if self.gate is not None:
            hidden = hidden * self.gate(tiles).sigmoid()
        weights = layout.softmax(self.w(hidden)[:, 0])
        return layout.pool(tiles, weights), weights


class MeanPool(nn.Module):
    def forward(self, tiles: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        return layout.pool(tiles), layout.softmax(tiles.new_zeros(len(tiles)))


class PerTask(nn.ModuleList):
    """Modules by task. `nn.ModuleDict` would refuse a task named "type" or "training"."""

    def __init__(self, modules: dict[str, nn.Module]) -> None:
        super().__init__(modules.values())
        self.tasks = list(modules)

    def of(self, task: str) -> nn.Module:
        return self[self.tasks.index(task)]


def linear_heads(classes: dict[str, list[str]], width: int) -> PerTask:
    """Return a linear layer for each task, from `width` features to its classes."""
    return PerTask({task: nn.Linear(width, len(names)) for task, names in classes.items()})
