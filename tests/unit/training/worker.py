"""One of two gloo workers: `python -m tests.unit.training.worker FOLDER RANK UNLABELLED_ROW...`"""

import sys
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed

from slidegate.training.loop import Trainer
from slidegate.training.process_group import ProcessGroup
from slidegate.training.scoring import logits_of
from tests.support import bags


@dataclass(frozen=True)
class WatchedGroup(ProcessGroup):
    shares: list = field(default_factory=list)
    gradients: list = field(default_factory=list)

    def share(self, rows):
        self.shares.append(super().share(rows))
        return self.shares[-1]

    def add_up_gradients(self, model):
        super().add_up_gradients(model)
        self.gradients.append(torch.cat([p.grad.flatten() for p in model.parameters()]))


def train_an_epoch(unlabelled):
    """Seven slides in steps of three: the second worker gets one, one and none."""
    examples = bags.examples(7)
    for labels in examples.labels.values():
        labels[unlabelled] = -1
    trainer = Trainer(bags.blueprint(), bags.training(batch_size=3), examples)
    group = trainer.group = WatchedGroup.current()
    losses = trainer.run_epoch(0)
    shares, scored = list(group.shares), []
    trainer.classifier.register_forward_pre_hook(lambda _, x: scored.extend(x[0].layout.lengths))
    logits = [logits_of(trainer.classifier, bags.examples(n, seed=1), group) for n in (5, 1)]
    return {
        "shares": shares,
        "gradients": group.gradients,
        "losses": losses,
        "weights": torch.cat([p.detach().flatten() for p in trainer.classifier.parameters()]),
        "logits": logits,
        "scored": scored,
    }


if __name__ == "__main__":
    folder, rank, rows = Path(sys.argv[1]), int(sys.argv[2]), [int(row) for row in sys.argv[3:]]
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=90)
    )
    torch.save(train_an_epoch(rows), folder / f"{rank}.pt")
    distributed.destroy_process_group()
