"""Baselines. Each has a head per task, so that all models learn from the same labels."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from slidegate.models.batch import Batch, Layout
from slidegate.models.interface import NO_LABEL, BagModel, Blueprint, Lesson, Output
from slidegate.models.layers import (
    AttentionPool,
    PairProjection,
    PerTask,
    SelfAttention,
    linear_heads,
)


class _Embedding(BagModel):
    """Projects tiles to the model's width, and holds the heads."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.width, self.dropout = blueprint.settings.width, blueprint.settings.dropout
        self.projection = PairProjection(blueprint, self.width)
        self.activation = nn.Sequential(nn.ReLU(), nn.Dropout(self.dropout))
        self.heads = linear_heads(blueprint.classes, self.width)

    def embed(self, batch: Batch) -> Tensor:
        return self.activation(self.projection(batch))  # type: ignore[no-any-return]

    def classify(self, pooled: Tensor) -> dict[str, Tensor]:
        return {task: self.heads.of(task)(pooled) for task in self.heads.tasks}


class ABMIL(_Embedding):
    """Ilse et al. 2018, with attention of its own for each task."""

    gated = False

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        pools = {task: AttentionPool(self.width, gated=self.gated) for task in self.heads.tasks}
        self.pools = PerTask(dict(pools))

    def forward(self, batch: Batch, lesson: Lesson | None = None) -> Output:
        return self.attend(self.embed(batch), batch.layout)

    def attend(self, tiles: Tensor, layout: Layout) -> Output:
        pooled = {task: self.pools.of(task)(tiles, layout) for task in self.heads.tasks}
        logits = {task: self.heads.of(task)(vector) for task, (vector, _) in pooled.items()}
        return Output(logits, {task: weights for task, (_, weights) in pooled.items()})


class CLAM(ABMIL):
    """Lu et al. 2021, single branch. The instance loss is cross-entropy, not the smooth SVM."""

    gated = True
    _SAMPLED_TILES = 8

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.instance_heads = linear_heads(blueprint.classes, self.width)
        self.term_weights = {"instances": 0.3 / 0.7}

    def forward(self, batch: Batch, lesson: Lesson | None = None) -> Output:
        tiles, layout = self.embed(batch), batch.layout
        output = self.attend(tiles, layout)
        if lesson is None:
            return output
        losses = [
            self._instance_loss(self.instance_heads.of(t)(tiles), weights, lesson.labels[t], layout)
            for t, weights in output.attention.items()
        ]
        return Output(output.logits, output.attention, {"instances": torch.stack(losses).sum(0)})

    def _instance_loss(
        self, logits: Tensor, attention: Tensor, labels: Tensor, layout: Layout
    ) -> Tensor:
        """The most attended tiles should show the bag's class, and the least attended not."""
        index = labels.clamp(min=0)[:, None, None].expand(*layout.mask.shape, 1)
        evidence = layout.pad(logits.float()).gather(2, index)[..., 0]
        rank = layout.pad(attention, -1).argsort(dim=1, descending=True).argsort(dim=1)
        sizes = layout.sizes[:, None]
        count = (sizes // 2).clamp(max=self._SAMPLED_TILES)
        top, bottom = rank < count, (rank >= sizes - count) & layout.mask
        losses = functional.softplus(-evidence) * top + functional.softplus(evidence) * bottom
        return losses.sum(dim=1) / (2 * count[:, 0]).clamp(min=1) * (labels != NO_LABEL)


class MINet(_Embedding):
    """Wang et al. 2018: three ever narrower layers on each tile, then the bag's maximum or mean."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.takes_maximum = blueprint.settings.name == "minet_max"
        self.layers = nn.Sequential(
            nn.Linear(self.width, self.width // 2),
            self.activation,
            nn.Linear(self.width // 2, self.width // 4),
            self.activation,
        )
        self.heads = linear_heads(blueprint.classes, self.width // 4)

    def forward(self, batch: Batch, lesson: Lesson | None = None) -> Output:
        tiles, layout = self.layers(self.embed(batch)), batch.layout
        pooled = layout.pad(tiles, -torch.inf).amax(1) if self.takes_maximum else layout.pool(tiles)
        return Output(self.classify(pooled))


class TransMIL(_Embedding):
    """Shao et al. 2021, with exact attention in place of Nyström's. Tile order matters to it."""

    replayable = False

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.token = nn.Parameter(torch.randn(1, self.width))
        self.first, self.second = (SelfAttention(self.width, self.dropout) for _ in range(2))
        self.positions = nn.ModuleList(
            nn.Conv2d(self.width, self.width, size, padding="same", groups=self.width)
            for size in (7, 5, 3)
        )
        self.norm = nn.LayerNorm(self.width)

    def forward(self, batch: Batch, lesson: Lesson | None = None) -> Output:
        bags = [self._squared(bag) for bag in self.embed(batch).float().split(batch.layout.lengths)]
        layout = Layout.of([len(bag) for bag in bags]).to(batch.features.device)
        tokens = torch.cat(bags)
        tokens = tokens + self.first(tokens, layout)
        tokens = torch.cat([self._positioned(bag) for bag in tokens.split(layout.lengths)])
        tokens = tokens + self.second(tokens, layout)
        return Output(self.classify(self.norm(tokens[layout.offsets[:-1]])))

    def _squared(self, tiles: Tensor) -> Tensor:
        """The class token, then the tiles, repeated from the start until they fill a square."""
        side = math.ceil(math.sqrt(len(tiles)))
        return torch.cat([self.token, tiles.repeat(2, 1)[: side**2]])

    def _positioned(self, tokens: Tensor) -> Tensor:
        side = math.isqrt(len(tokens) - 1)
        grid = tokens[1:].T.reshape(1, -1, side, side)
        grid = grid + sum(convolution(grid) for convolution in self.positions)
        return torch.cat([tokens[:1], grid.flatten(2)[0].T])


class Logistic(BagModel):
    """Ridge logistic regression on the bag's mean features, at each magnification."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.heads = linear_heads(blueprint.classes, blueprint.features * (1 + blueprint.context))
        self.task_weights = [blueprint.scheme.tasks[task].weight for task in self.heads.tasks]
        self.term_weights = {"penalty": blueprint.settings.penalty}
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, batch: Batch, lesson: Lesson | None = None) -> Output:
        pooled = batch.layout.pool(batch.features)
        if batch.context_features is not None:
            context = batch.layout.pool(batch.context_features[batch.context_index])
            pooled = torch.cat([pooled, context], dim=1)
        logits = {task: self.heads.of(task)(pooled) for task in self.heads.tasks}
        squares = [head.get_parameter("weight").square().sum() for head in self.heads]
        # Weighted like the tasks' losses, so that every task is penalised alike.
        penalty = torch.stack(
            [w * s for w, s in zip(self.task_weights, squares, strict=True)]
        ).sum()
        return Output(logits, terms={"penalty": penalty.expand(len(pooled))} if lesson else {})
