"""Trains a tissue classifier. Every worker of a process group calls `run_job`."""

import copy
import math
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from slidegate.errors import SlidegateError
from slidegate.features.tissue import TISSUE_CARD_FILE, TISSUE_FILE, TissueCard
from slidegate.models.tissue import TissueClassifier
from slidegate.runtime.files import atomic, file_digest, write_text
from slidegate.runtime.hardware import best_device, has_fast_bfloat16, sent_to
from slidegate.runtime.progress import SILENT, Progress
from slidegate.runtime.threads import map_ahead
from slidegate.training.checkpoints import Checkpoint, Record
from slidegate.training.examples import Numbers
from slidegate.training.process_group import ProcessGroup
from slidegate.training.tissue.augmentation import augmented
from slidegate.training.tissue.job import ACTIVITY, TissueJob, TissueRecord
from slidegate.training.tissue.pictures import decoded

_SETTLING_BATCHES = 16


def run_job(job: TissueJob, progress: Progress = SILENT) -> None:
    """Train and test the classifier. The first worker writes the model and the record."""
    started, trainer = time.time(), TissueTrainer(job, progress)
    record = trainer.fit()
    confusion = trainer.confusion("test")
    if not trainer.group.is_first:
        return
    with atomic(job.model / TISSUE_FILE) as temporary:
        trainer.network.save(temporary)
    digest = file_digest(job.model / TISSUE_FILE)
    card = TissueCard(
        network=job.backbone.model_copy(update={"weights_sha256": digest}),
        classes=job.classes,
        size=job.tiles.size,
        mpp=job.tiles.mpp[0],
    )
    write_text(job.model / TISSUE_CARD_FILE, card.model_dump_json(indent=1))
    result = TissueRecord(
        history=record.history,
        best_epoch=record.best_epoch,
        confusion=confusion.tolist(),
        started=started,
        ended=time.time(),
    )
    write_text(job.record_file, result.model_dump_json())


class TissueTrainer:
    """Each worker holds its own share of the patches, and takes its part of every batch from it."""

    def __init__(self, job: TissueJob, progress: Progress = SILENT) -> None:
        self._progress = progress
        self.job, self.group, self.device = job, ProcessGroup.current(), best_device()
        settings, self._classes = job.settings, len(job.classes)
        self._bfloat16 = settings.precision == "auto" and has_fast_bfloat16(self.device)
        self._training_size = int((job.patches["part"] == "train").sum())
        self._steps = max(self._training_size // max(settings.batch_size, 2 * self.group.size), 1)

        progress.report(ACTIVITY, 0, settings.epochs, "reading the patches")
        job.folder.mkdir(parents=True, exist_ok=True)
        self._pixels, self._labels = {}, {}
        for part, patches in job.patches.groupby("part"):
            share = patches.iloc[self.group.share(list(range(len(patches))))]
            self._pixels[part] = decoded(share, job.tiles, job.folder, torch.get_num_threads())
            self._labels[part] = np.searchsorted(job.classes, share["class"].to_numpy(str))

        torch.manual_seed(settings.seed)
        self.network = TissueClassifier(
            job.backbone.recipe,
            job.backbone_weights,
            size=job.tiles.size,
            classes=self._classes,
            dropout=settings.dropout,
        ).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimiser = torch.optim.Adam(
            self.network.parameters(), weight_decay=settings.weight_decay, fused=True
        )

    def fit(self) -> Record:
        """Train, carrying on from the checkpoint, and keep the epoch that validated best."""
        parts = {"model": self.network, "optimiser": self.optimiser}
        checkpoint, epochs = Checkpoint(self.job.checkpoint, parts), self.job.settings.epochs
        record = checkpoint.restore(self.device)
        for epoch in range(len(record.history), epochs):
            loss = self.run_epoch(epoch)
            if not math.isfinite(loss):
                raise SlidegateError(
                    f"The tissue classifier's loss became NaN in epoch {epoch + 1}. "
                    "Lower tissue.training.learning_rate."
                )
            confusion = self.confusion("validation")
            accuracy = float(confusion.trace() / confusion.sum())
            record.history.append({"train/loss": loss, "validation/accuracy": accuracy})
            if accuracy >= record.history[record.best_epoch]["validation/accuracy"]:
                record.best_epoch = epoch
                record.best_weights = copy.deepcopy(self.network.state_dict())
            if self.group.is_first:
                checkpoint.save(record)
                note = f"epoch {epoch + 1}, validation accuracy {accuracy:.3f}"
                self._progress.report(ACTIVITY, epoch + 0.5, epochs, note)
        self.network.load_state_dict(record.best_weights)
        return record

    def run_epoch(self, epoch: int) -> float:
        """Return the mean loss. The randomness depends on the seed, epoch and worker alone."""
        settings = self.job.settings
        random = np.random.default_rng([settings.seed, epoch, self.group.rank])
        torch.manual_seed(int(random.integers(2**31)))
        rate = settings.learning_rate / 10 ** (epoch // settings.decay_epochs)
        self.optimiser.param_groups[0]["lr"] = rate
        steps = np.array_split(random.permutation(len(self._labels["train"])), self._steps)
        self.network.train()
        total = torch.zeros((), device=self.device)
        for images, labels in self._batches("train", steps):
            loss = functional.cross_entropy(
                self._logits(augmented(images)), labels, reduction="sum"
            )
            (loss * self._steps / self._training_size).backward()
            self.group.add_up_gradients(self.network)
            self.optimiser.step()
            self.optimiser.zero_grad()
            total += loss.detach()
        self._settle_batch_norms(steps[:_SETTLING_BATCHES])
        return float(self.group.add_up(total)) / self._training_size

    def _settle_batch_norms(self, steps: list[Numbers]) -> None:
        """Their running statistics lag behind the weights, and are of augmented patches."""
        with self._autocast():
            update_bn(
                (_scaled(images) for images, _ in self._batches("train", steps)), self.network
            )
        for buffer in filter(torch.is_floating_point, self.network.buffers()):
            self.group.add_up(buffer).div_(self.group.size)

    @torch.no_grad()
    def confusion(self, part: str) -> Numbers:
        """Patches by true class, then by predicted class."""
        self.network.eval()
        rows, size = np.arange(len(self._labels[part])), self.job.settings.batch_size
        counts = torch.zeros(self._classes**2, dtype=torch.long, device=self.device)
        for images, labels in self._batches(part, [rows[n : n + size] for n in rows[::size]]):
            cells = labels * self._classes + self._logits(images).argmax(dim=1)
            counts.index_add_(0, cells, torch.ones_like(cells))
        return self.group.add_up(counts).view(self._classes, -1).cpu().numpy()

    def _logits(self, images: Tensor) -> Tensor:
        with self._autocast():
            return self.network(_scaled(images)).float()  # type: ignore[no-any-return]

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self._bfloat16)

    def _batches(self, part: str, steps: list[Numbers]) -> Iterator[tuple[Tensor, Tensor]]:
        def gather(rows: Numbers) -> list[Tensor]:
            arrays = self._pixels[part][rows], self._labels[part][rows]
            return [sent_to(self.device, torch.from_numpy(array)) for array in arrays]

        for pixels, labels in map_ahead(gather, steps, threads=1, ahead=3):
            yield pixels.permute(0, 3, 1, 2) / 255, labels


def _scaled(images: Tensor) -> Tensor:
    return (2 * images - 1).contiguous(memory_format=torch.channels_last)
