"""Replays training passes as CUDA graphs. Launching their kernels one by one takes longer than
running them.

A graph has fixed shapes, so a pass is topped up with filler bags that have no share in the loss,
to one of eight sizes per doubling.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from slidegate.models.batch import Batch, Layout
from slidegate.models.interface import NO_LABEL, Targets

Pass = Callable[[Batch, Targets, Tensor], dict[str, Tensor]]
"""Adds to the parameters' gradients, given each bag's share in each term. Returns the terms."""


@dataclass
class _Recording:
    batch: Batch
    targets: Targets
    shares: Tensor
    graph: torch.cuda.CUDAGraph
    terms: dict[str, Tensor]


class Replayer:
    """A `Pass` that gives what `run` does. The gradients must stay where they are in memory."""

    def __init__(self, run: Pass, *, most_bags: int, longest_bag: int) -> None:
        self._run, self._bags, self._longest = run, most_bags + 1, longest_bag
        self._recordings: dict[int, _Recording] = {}
        self._memory = torch.cuda.graph_pool_handle()

    def __call__(self, batch: Batch, targets: Targets, shares: Tensor) -> dict[str, Tensor]:
        layout = filled_layout(batch.layout.lengths, self._bags, self._longest)
        size = sum(layout.lengths)
        if size not in self._recordings:
            self._recordings[size] = self._record(layout, batch, targets, shares)
        fixed, bags = self._recordings[size], len(batch.layout.lengths)
        for name, values in vars(layout).items():
            if isinstance(values, Tensor):
                getattr(fixed.batch.layout, name).copy_(values.pin_memory(), non_blocking=True)
        for name, values in vars(batch).items():
            if isinstance(values, Tensor):
                getattr(fixed.batch, name)[: len(values)] = values
        for task, labels in targets.labels.items():
            fixed.targets.labels[task].fill_(NO_LABEL)[:bags] = labels
        torch.as_tensor(fixed.targets.epoch).fill_(targets.epoch)
        fixed.shares.zero_()[:, :bags] = shares
        fixed.graph.replay()
        return dict(zip(fixed.terms, torch.stack(list(fixed.terms.values())), strict=True))

    def _record(self, layout: Layout, batch: Batch, targets: Targets, shares: Tensor) -> _Recording:
        size, device = sum(layout.lengths), shares.device
        tensors = {n: v for n, v in vars(batch).items() if isinstance(v, Tensor)}
        blank = {name: like.new_zeros(size, *like.shape[1:]) for name, like in tensors.items()}
        batch = replace(batch, layout=layout.to(device), **blank)
        labels = {task: like.new_zeros(self._bags) for task, like in targets.labels.items()}
        targets = Targets(labels, torch.zeros((), dtype=torch.long, device=device))
        shares = shares.new_zeros(len(shares), self._bags)

        # Libraries set themselves up on first use, which a graph cannot hold. With no shares,
        # this pass leaves the gradients as they are.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._run(batch, targets, shares)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._memory, stream, capture_error_mode="thread_local"):
            terms = self._run(batch, targets, shares)
        return _Recording(batch, targets, shares, graph, terms)


def filled_layout(lengths: tuple[int, ...], bags: int, longest: int) -> Layout:
    """Add filler bags. The shapes of the result depend on its number of tiles alone."""
    fillers = bags - len(lengths)
    least = sum(lengths) + fillers
    grain = max(2 ** (least.bit_length() - 4), 64)
    size = -(-least // grain) * grain
    filled = [*lengths, *[1] * (fillers - 1), 1 + size - least]
    return Layout.of(filled, longest=max(longest, size // 8, 64))
