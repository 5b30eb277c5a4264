"""A batch of bags, packed end to end so that no work goes into padding."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from slidegate.features.bags import Bag
from slidegate.runtime.hardware import sent_to

Holder = TypeVar("Holder", "Layout", "Batch")


@dataclass(frozen=True)
class Layout:
    """Where each of B bags lies among the T packed tiles. N is at least the longest one."""

    lengths: tuple[int, ...]
    offsets: Tensor
    """(B + 1,) int32"""
    mask: Tensor
    """(B, N), true where the padded form holds a tile."""
    slots: Tensor
    """(T,) each tile's place in the flattened padded form."""
    membership: Tensor
    """(B, T), 1 where the tile is in the bag."""

    @classmethod
    def of(cls, lengths: Sequence[int], longest: int = 0) -> Self:
        sizes = np.array(lengths)
        mask = np.arange(max(*lengths, longest)) < sizes[:, None]
        offsets = np.concatenate([[0], sizes.cumsum()]).astype(np.int32)
        membership = np.eye(len(sizes), dtype=np.float32).repeat(sizes, axis=1)
        arrays = offsets, mask, np.flatnonzero(mask), membership
        return cls(tuple(lengths), *map(torch.from_numpy, arrays))

    @property
    def sizes(self) -> Tensor:
        return self.offsets.diff()

    def to(self, device: torch.device) -> "Layout":
        return _moved(self, device)

    def pad(self, packed: Tensor, fill: float = 0.0) -> Tensor:
        """(T, ...) to (B, N, ...)"""
        flat = packed.new_full((self.mask.numel(), *packed.shape[1:]), fill)
        return flat.index_copy(0, self.slots, packed).view(*self.mask.shape, *packed.shape[1:])

    def pack(self, padded: Tensor) -> Tensor:
        """(B, N, ...) to (T, ...)"""
        return padded.flatten(0, 1).index_select(0, self.slots)

    def softmax(self, scores: Tensor) -> Tensor:
        """(T,) to (T,), summing to 1 in each bag."""
        return self.pack(self.pad(scores.float(), -torch.inf).softmax(dim=1))

    def pool(self, tiles: Tensor, weights: Tensor | None = None) -> Tensor:
        """(T, W) to (B, W): each bag's weighted sum or, without weights, its mean."""
        with torch.autocast(tiles.device.type, enabled=False):
            shares = 1 / self.sizes[:, None] if weights is None else weights
            return (self.membership * shares) @ tiles.float()


@dataclass(frozen=True)
class Batch:
    """The features of B bags, with their T tiles packed end to end."""

    layout: Layout
    features: Tensor
    """(T, D)"""
    context_features: Tensor | None = None
    """(M, D)"""
    context_index: Tensor | None = None
    """(T,) each tile's row in `context_features`."""

    @classmethod
    def of(cls, bags: Sequence[Bag], *, pinned: bool = False) -> Self:
        layout = Layout.of([len(bag.features) for bag in bags])
        features = _joined([bag.features for bag in bags], pinned)
        contexts = [bag.context_features for bag in bags if bag.context_features is not None]
        if not contexts:
            return cls(layout, features)
        starts = np.cumsum([0, *map(len, contexts)])
        index = [bag.context_index + start for bag, start in zip(bags, starts, strict=False)]
        return cls(layout, features, _joined(contexts, pinned), _joined(index, pinned))

    def to(self, device: torch.device) -> "Batch":
        return replace(_moved(self, device), layout=self.layout.to(device))


def _joined(arrays: Sequence[Any], pinned: bool) -> Tensor:
    dtype = getattr(torch, arrays[0].dtype.name)
    shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
    joined = torch.empty(shape, dtype=dtype, pin_memory=pinned)
    np.concatenate(arrays, out=joined.numpy())
    return joined


def _moved(holder: Holder, device: torch.device) -> Holder:
    values = {field.name: getattr(holder, field.name) for field in fields(holder)}
    moved: dict[str, Any] = {
        name: sent_to(device, value) for name, value in values.items() if isinstance(value, Tensor)
    }
    return replace(holder, **moved)
