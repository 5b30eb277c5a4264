"""What each tile adds to a prediction, for bags of any size.

Where a model pools tiles and classifies the result linearly, its score is a sum over tiles of
attention times the head's weights on the tile's features. That is M3C2's Eq. 10, but after
self-attention every tile speaks for the whole bag, and the sum's terms miss a lesion as often as
they find it. So such a model, and one that does not pool, is asked about each tile alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from slidegate.features.bags import Bag, tile_rows
from slidegate.models.batch import Batch, Layout
from slidegate.models.classifier import Classifier
from slidegate.models.interface import Output
from slidegate.models.layers import SelfAttention
from slidegate.slides.maps import Kind, TileMap
from slidegate.slides.units import Integers

_CHUNK, _LARGEST_BAG = 512, 2500


@dataclass(frozen=True)
class _Probe(Layout):
    """Notes what a model pools. Attention stays unnormalised, so that chunks can be compared."""

    pools: list[tuple[Tensor, Tensor, Tensor]] = field(default_factory=list)
    """Tiles (T, W), their attention scores (T,), and the pooled vector (1, W)."""

    def softmax(self, scores: Tensor) -> Tensor:
        return scores

    def pool(self, tiles: Tensor, weights: Tensor | None = None) -> Tensor:
        scores = tiles.new_zeros(len(tiles)) if weights is None else weights
        pooled = super().pool(tiles, scores.softmax(dim=0)).requires_grad_()
        self.pools.append((tiles, scores, pooled))
        return pooled


def tile_maps(members: Sequence[Classifier], bag: Bag, classes: Mapping[str, str]) -> list[TileMap]:
    """A map for each task's given class, then one for any attention that belongs to no task.

    The members' parameters must not ask for gradients.
    """
    found = [_maps(member, bag, classes) for member in members]
    return [
        replace(same[0], values=np.mean([tile_map.values for tile_map in same], axis=0))
        for same in zip(*found, strict=True)
    ]


def _maps(model: Classifier, bag: Bag, classes: Mapping[str, str]) -> list[TileMap]:
    if model.blueprint.code:  # Nothing is known of how a user's model pools.
        return _alone(model, bag, classes) + _attention(model, bag)
    return _shares(model, bag, classes) or _alone(model, bag, classes)


def _attention(model: Classifier, bag: Bag) -> list[TileMap]:
    """Map the model's own weights. A large bag goes in parts, each spread over the whole slide."""
    count = len(bag.features)
    parts = -(-count // _LARGEST_BAG)
    layers: dict[str, NDArray[np.float32]] = {}
    for rows in (np.arange(start, count, parts) for start in range(parts)):
        output = model(Batch.of([bag_rows(bag, rows)]).to(model.tile_scale.mean.device))
        for name, weights in output.attention.items():
            layers.setdefault(name, np.zeros(count, np.float32))[rows] = len(rows) * weights.cpu()
    return [TileMap(name, "attention", values) for name, values in layers.items()]


def _shares(model: Classifier, bag: Bag, classes: Mapping[str, str]) -> list[TileMap]:
    """Map each tile's share of the score. Returns no maps if the score is not a sum over tiles."""
    if any(isinstance(part, SelfAttention) for part in model.modules()):
        return []
    count, tasks = len(bag.features), model.blueprint.scheme.tasks
    scores, values, layers = [], [], []
    for batch in _chunks(model, bag):
        probe = _Probe(**vars(batch.layout))
        output = model(replace(batch, layout=probe))
        if not probe.pools:
            return []
        scores.append(torch.stack([tile_scores for _, tile_scores, _ in probe.pools]))
        values.append(torch.stack([_values(probe, m) for m in _margins(model, output, classes)]))
        layers.append({n: layer for n, layer in output.attention.items() if n not in tasks})

    weights = count * torch.cat(scores, dim=1).softmax(dim=1)
    shares = (torch.cat(values, dim=2) * weights).sum(dim=1)
    attention = {
        n: count * torch.cat([chunk[n] for chunk in layers]).softmax(dim=0) for n in layers[0]
    }
    return _task_maps("share", classes, shares) + [
        TileMap(name, "attention", layer.cpu().numpy()) for name, layer in attention.items()
    ]


def _values(probe: _Probe, margin: Tensor) -> Tensor:
    """(pools, T): what the margin would gain from a pool that held this tile alone."""
    tiles, _, pooled = zip(*probe.pools, strict=True)
    heads = torch.autograd.grad(margin, pooled, retain_graph=True, materialize_grads=True)
    return torch.stack(
        [pool_tiles @ head[0] for pool_tiles, head in zip(tiles, heads, strict=True)]
    )


def _alone(model: Classifier, bag: Bag, classes: Mapping[str, str]) -> list[TileMap]:
    """Map the score that each tile gets as a bag by itself."""
    margins = []
    for batch in _chunks(model, bag):
        layout = Layout.of([1] * len(batch.features)).to(batch.features.device)
        output = model(replace(batch, layout=layout))
        margins.append(torch.stack(list(_margins(model, output, classes))))
    return _task_maps("alone", classes, torch.cat(margins, dim=1))


def _chunks(model: Classifier, bag: Bag) -> Iterator[Batch]:
    count = len(bag.features)
    for rows in np.array_split(np.arange(count), -(-count // _CHUNK)):
        yield Batch.of([bag_rows(bag, rows)]).to(model.tile_scale.mean.device)


def _margins(model: Classifier, output: Output, classes: Mapping[str, str]) -> Iterator[Tensor]:
    """For each task, (B,): by how much the class's logit exceeds the mean of the others."""
    for task, name in classes.items():
        logits = output.logits[task]
        class_logit = logits[:, model.blueprint.classes[task].index(name)]
        yield class_logit - (logits.sum(dim=1) - class_logit) / (logits.shape[1] - 1)


def _task_maps(kind: Kind, classes: Mapping[str, str], values: Tensor) -> list[TileMap]:
    return [
        TileMap(task, kind, tile_values, name)
        for (task, name), tile_values in zip(classes.items(), values.cpu().numpy(), strict=True)
    ]


def bag_rows(bag: Bag, rows: Integers) -> Bag:
    """These tiles, with just the contexts that they need."""
    return Bag.of(tile_rows(vars(bag), rows))
