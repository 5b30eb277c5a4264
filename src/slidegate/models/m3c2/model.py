"""The M3C2 network."""

import torch
from torch import Tensor, nn

from slidegate.models.batch import Batch, Layout
from slidegate.models.interface import BagModel, Blueprint, Output, Targets
from slidegate.models.layers import AttentionPool, MeanPool, PerTask, TransformerBlock, linear_heads
from slidegate.models.m3c2.confidence import tile_confidence, top_count, top_overlap
from slidegate.models.m3c2.fusion import Disentangler, PlainFusion, disentanglement_loss
from slidegate.models.m3c2.graph import LabelGraph, co_occurrence, label_correlation_loss
from slidegate.models.m3c2.modulation import modulate


class Stage(nn.Module):
    """One task's transformer blocks."""

    def __init__(self, width: int, dropout: float, depth: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(TransformerBlock(width, dropout) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, tiles: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        """Return the stream for the next stage, and the task's own features."""
        for block in self.blocks:
            tiles = block(tiles, layout)
        return tiles, self.norm(tiles)


class M3C2(BagModel):
    """Wang et al.'s model of markers, histology and diagnosis, for any label scheme.

    Unlike the paper it takes bags of any size, with exact attention and no positions; its DCC
    loss is smooth; and CMG-Modu acts per slide. docs/methods.md gives the reasons.
    """

    adjacency: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        scheme, settings, classes = blueprint.scheme, blueprint.settings, blueprint.classes
        width = settings.width
        self.settings = settings
        self.markers, self.histology = scheme.named("marker"), scheme.named("histology")
        self.branches = [tasks for tasks in (self.markers, self.histology) if tasks]
        tasks = self.markers + self.histology

        fusion = Disentangler if settings.fusion == "disentangle" else PlainFusion
        self.fusion = fusion(blueprint, len(self.branches))
        self.stages = PerTask(
            {task: Stage(width, settings.dropout, scheme.tasks[task].blocks) for task in tasks}
        )
        related = len(self.markers) > 1
        self.register_buffer("adjacency", torch.eye(len(self.markers)))
        self.graph = (
            LabelGraph(width, settings.graph_alpha) if related and settings.graph_alpha else None
        )
        attends = settings.pooling == "attention"
        self.pools = PerTask({t: AttentionPool(width) if attends else MeanPool() for t in tasks})
        self.heads = linear_heads({task: classes[task] for task in tasks if task in classes}, width)

        self.diagnosis = next(iter(scheme.named("diagnosis")), None)
        if self.diagnosis:
            self.summaries = nn.ModuleList(nn.Linear(len(b) * width, width) for b in self.branches)
            self.diagnosis_head = nn.Linear(
                len(self.branches) * width, len(classes[self.diagnosis])
            )

        self.pairs = [
            [(task, classes[task].index(name)) for task, name in pair.items()]
            for pair in scheme.agreeing
            if pair.keys() <= classes.keys()
        ]
        applicable = {
            "disentanglement": fusion is Disentangler and len(self.branches) == 2,
            "label_correlation": related and "marker" not in settings.without,
            "confidence": bool(self.pairs),
        }
        weights = {name: getattr(settings, name) for name, applies in applicable.items() if applies}
        self.term_weights = {name: weight for name, weight in weights.items() if weight}

    def prepare(self, labels: dict[str, Tensor]) -> None:
        if self.markers and "marker" not in self.settings.without:
            self.adjacency.copy_(
                co_occurrence(torch.stack([labels[t] for t in self.markers], dim=1))
            )

    def forward(self, batch: Batch, targets: Targets | None = None) -> Output:
        layout = batch.layout
        inputs, parts = self.fusion(batch)
        tiles = {}
        for tasks, stream in zip(self.branches, inputs, strict=True):
            stream = stream.float()
            for task in tasks:
                stream, tiles[task] = self.stages.of(task)(stream, layout)
        if self.graph is not None:
            nodes = self.graph(torch.stack([tiles[task] for task in self.markers]), self.adjacency)
            tiles |= zip(self.markers, nodes, strict=True)

        pooled, attention = {}, {}
        for task in tiles:
            pooled[task], attention[task] = self.pools.of(task)(tiles[task], layout)
        logits = {task: self.heads.of(task)(pooled[task]) for task in self.heads.tasks}
        if self.diagnosis:
            logits[self.diagnosis] = self._diagnose(pooled, targets)
        if targets is None:
            return Output(logits, attention)

        terms = {}
        if "disentanglement" in self.term_weights:
            form = self.settings.disentanglement_form
            terms["disentanglement"] = disentanglement_loss(parts, layout, form)
        if "label_correlation" in self.term_weights:
            markers = torch.stack([pooled[task] for task in self.markers], dim=1)
            terms["label_correlation"] = label_correlation_loss(markers, self.adjacency)
        if "confidence" in self.term_weights:
            terms |= self._confidence_terms(tiles, attention, layout, targets.epoch)
        return Output(logits, attention, terms)

    def _diagnose(self, pooled: dict[str, Tensor], targets: Targets | None) -> Tensor:
        vectors = [
            summary(torch.cat([pooled[task] for task in tasks], dim=1))
            for summary, tasks in zip(self.summaries, self.branches, strict=True)
        ][::-1]
        mode = self.settings.modulation
        unguidable = mode != "unguided" and "histology" in self.settings.without
        if targets is None or len(vectors) == 1 or mode == "none" or unguidable:
            joined = torch.cat(vectors, dim=1)
        else:
            guide = targets.labels[self.histology[0]]
            guide = torch.zeros_like(guide) if mode == "unguided" else guide
            joined = modulate(vectors[0], vectors[1], guide, rescale=mode != "unscaled")
        return self.diagnosis_head(joined)  # type: ignore[no-any-return]

    def _confidence_terms(
        self,
        tiles: dict[str, Tensor],
        attention: dict[str, Tensor],
        layout: Layout,
        epoch: int | Tensor,
    ) -> dict[str, Tensor]:
        overlaps = []
        for pair in self.pairs:
            first, second = (
                tile_confidence(tiles[t], attention[t], self.heads.of(t).get_parameter("weight")[c])
                for t, c in pair
            )
            top = top_count(layout.sizes, epoch)
            overlaps.append(torch.stack(top_overlap(first, second, layout, top)))
        smooth, exact = torch.stack(overlaps).mean(dim=0)
        return {"confidence": 1 - smooth, "top_overlap": exact}
