"""What every model over bags offers to the training loop."""

from dataclasses import dataclass, field

from torch import Tensor, nn

from slidegate.models.batch import Batch
from slidegate.study.base import Section
from slidegate.study.learning import Model
from slidegate.study.scheme import Scheme
from slidegate.study.user_code import Code

NO_LABEL = -1


class Blueprint(Section):
    """All that is needed to build a model."""

    scheme: Scheme
    settings: Model
    features: int
    """Values per tile."""
    context: bool
    """Whether tiles come paired with a second magnification."""
    code: Code | None = None
    """The source of a user's own model."""

    @property
    def classes(self) -> dict[str, list[str]]:
        """The tasks that the model predicts."""
        without = self.settings.without if self.settings.name == "m3c2" else []
        return {
            n: task.classes for n, task in self.scheme.learnt.items() if task.role not in without
        }


@dataclass(frozen=True)
class Targets:
    """What a model may know while it trains."""

    labels: dict[str, Tensor]
    """For each task: (B,) class numbers, NO_LABEL where unknown."""
    epoch: int | Tensor = 0


@dataclass(frozen=True)
class Output:
    """What a model gives for a batch of B bags with T tiles in all."""

    logits: dict[str, Tensor]
    """For each task: (B, classes)."""
    attention: dict[str, Tensor] = field(default_factory=dict)
    """(T,) weights that sum to 1 in each bag."""
    terms: dict[str, Tensor] = field(default_factory=dict)
    """(B,) auxiliary losses and diagnostics. They need targets."""


class BagModel(nn.Module):
    """The base class of every model that predicts from bags of tile features."""

    replayable = True
    """Whether `forward` reads its bags' lengths from tensors alone, as a CUDA graph needs."""

    def __init__(self) -> None:
        super().__init__()
        self.term_weights: dict[str, float] = {}
        """Each auxiliary term's weight in the loss. A term without one is only logged."""

    def prepare(self, labels: dict[str, Tensor]) -> None:
        """Take note of the training patients' labels, before the first step."""

    def forward(self, batch: Batch, targets: Targets | None = None) -> Output:
        raise NotImplementedError
