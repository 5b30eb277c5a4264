"""What the baselines share: tiles projected to the model's width, and a head for each task."""

from torch import Tensor, nn

from slidegate.models.batch import Batch
from slidegate.models.interface import BagModel, Blueprint
from slidegate.models.layers import (
    PairProjection,
    linear_heads,
)


class ProjectedTiles(BagModel):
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
