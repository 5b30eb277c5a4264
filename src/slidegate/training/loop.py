"""The one training loop."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from slidegate.errors import SlidegateError
from slidegate.models.batch import Batch
from slidegate.models.classifier import Calibration, Classifier
from slidegate.models.interface import Blueprint, Targets
from slidegate.models.users import require_sound
from slidegate.runtime.hardware import best_device, has_fast_bfloat16, sent_to
from slidegate.study.learning import Training
from slidegate.training.calibrating import calibrate
from slidegate.training.checkpoints import Checkpoint, Metrics, Record
from slidegate.training.examples import Examples
from slidegate.training.objective import Objective
from slidegate.training.process_group import ProcessGroup
from slidegate.training.replay import Pass, Replayer
from slidegate.training.scoring import logits_of, validation_metrics

_GRADIENT_NORM = 1.0
_MIN_BFLOAT16_TILES = 512


class Trainer:
    """Trains one model, alone or as one worker of a process group."""

    def __init__(
        self, blueprint: Blueprint, settings: Training, train: Examples, *, views: int = 1
    ) -> None:
        self.settings, self.examples, self.views = settings, train, views
        self.group, self.device = ProcessGroup.current(), best_device()
        self.batch_size = settings.batch_size_for(len(train))
        # On a CPU, converting the weights costs more than it saves on a few small bags.
        tiles = self.batch_size * np.mean([len(bag) for bag in train.bags])
        worthwhile = self.device.type == "cuda" or tiles >= _MIN_BFLOAT16_TILES
        self.bfloat16 = bool(
            settings.precision == "auto" and has_fast_bfloat16(self.device) and worthwhile
        )
        self.steps_per_epoch = math.ceil(len(train) / self.batch_size)

        if blueprint.code:
            require_sound(blueprint)
        torch.manual_seed(settings.seed)
        self.classifier = Classifier(blueprint, settings.feature_dropout).to(self.device)
        self._learn_from_training_set()
        self.averaged = (
            copy.deepcopy(self.classifier) if settings.averaging_epochs else self.classifier
        )
        self.objective = Objective(self.classifier, train.labels, self.batch_size)
        self.optimiser = torch.optim.AdamW(
            self.classifier.parameters(), weight_decay=settings.weight_decay, fused=True
        )
        self._parameters: list[Tensor] = list(self.classifier.parameters())
        self._averages: list[Tensor] = list(self.averaged.parameters())
        # What a user's model learns outside its parameters, as a batch norm does.
        buffers = zip(self.averaged.model.buffers(), self.classifier.model.buffers(), strict=True)
        self._statistics = list(buffers) if blueprint.code else []
        self._pass: Pass = self._run_pass
        self._replays = (
            self.device.type == "cuda" and self.bfloat16 and self.classifier.model.replayable
        )
        if self._replays:
            for parameter in self._parameters:
                parameter.grad = torch.zeros_like(parameter)
            longest = max(map(len, train.bags))
            self._pass = Replayer(self._run_pass, most_bags=self.batch_size, longest_bag=longest)

    def fit(
        self,
        validation: Examples,
        *,
        checkpoint: Path | None = None,
        on_epoch: Callable[[Record], None] = lambda _: None,
    ) -> tuple[Classifier, Record]:
        """Train, carrying on from `checkpoint`, and return the best epoch's model, calibrated."""
        parts = {"model": self.classifier, "averaged": self.averaged, "optimiser": self.optimiser}
        saved = Checkpoint(checkpoint, parts) if checkpoint else None
        record = saved.restore(self.device) if saved else Record()
        while not self._is_done(record):
            epoch = len(record.history)
            losses = self.run_epoch(epoch)
            logits = logits_of(self.averaged, validation, self.group, bfloat16=self.bfloat16)
            outputs = [float(values.sum()) for values in logits.values()]
            if not all(map(math.isfinite, [*losses.values(), *outputs])):
                raise SlidegateError(
                    f"The loss became NaN in epoch {epoch + 1}. "
                    "Lower training.learning_rate, or set training.precision to float32."
                )
            scores = validation_metrics(logits, validation)
            metrics = {f"train/{name}": value for name, value in losses.items()}
            metrics |= {f"validation/{name}": value for name, value in scores.items()}
            record.history.append(metrics)
            # On a few dozen patients the highest score is mostly luck, and tends to come too early.
            highest = max(past["validation/auroc"] for past in record.history)
            tolerance = self.settings.tolerance
            if tolerance is None or scores["auroc"] >= highest - tolerance:
                record.best_epoch = epoch
                record.best_weights = copy.deepcopy(self.averaged.state_dict())
            if saved and self.group.is_first:
                saved.save(record)
            on_epoch(record)

        self.averaged.load_state_dict(record.best_weights)
        for task, values in logits_of(self.averaged, validation, self.group).items():
            calibration = self.averaged.calibration.of(task)
            assert isinstance(calibration, Calibration)
            calibrate(calibration, values, task, validation, self.examples.patient_labels()[task])
        return self.averaged, record

    def run_epoch(self, epoch: int) -> Metrics:
        """Take an epoch's steps. Its randomness depends on the seed and the epoch alone."""
        random = np.random.default_rng([self.settings.seed, epoch])
        order = random.permutation(len(self.examples)).tolist()
        views = random.integers(self.views, size=len(order))
        torch.manual_seed(int(random.integers(2**31)) + self.group.rank)
        size = self.batch_size
        steps = [order[start : start + size] for start in range(0, len(order), size)]
        passes = [self.examples.passes(self.group.share(step), self.device) for step in steps]
        batches = self.examples.batches(
            (rows for step in passes for rows in step), self.device, views
        )

        self.classifier.train()
        logged = defaultdict(list)
        for number, (step, step_passes) in enumerate(zip(steps, passes, strict=True)):
            for rows in step_passes:
                batch, labels = next(batches)
                shares = sent_to(self.device, self.objective.shares(rows, step))
                for name, value in self._pass(batch, Targets(labels, epoch), shares).items():
                    logged[name].append(value)
            self._update(epoch * self.steps_per_epoch + number)

        sums = self.group.gather({name: float(torch.stack(v).sum()) for name, v in logged.items()})
        return {
            name: sum(worker_sums.get(name, 0) for worker_sums in sums) / len(steps)
            for name in sums[0]
        }

    def _run_pass(self, batch: Batch, targets: Targets, shares: Tensor) -> dict[str, Tensor]:
        with torch.autocast(self.device.type, torch.bfloat16, self.bfloat16, cache_enabled=False):
            output = self.classifier(batch, targets)
        terms = self.objective.terms(output, targets.labels, shares)
        loss = self.objective.total(terms)
        torch.autograd.backward(loss)
        return {name: value.detach() for name, value in (terms | {"loss": loss}).items()}

    def _update(self, step: int) -> None:
        self.group.add_up_gradients(self.classifier)
        nn.utils.clip_grad_norm_(self._parameters, _GRADIENT_NORM, foreach=True)
        self.optimiser.param_groups[0]["lr"] = self._learning_rate(step)
        self.optimiser.step()
        self.optimiser.zero_grad(set_to_none=not self._replays)
        if self.averaged is not self.classifier:
            # Early on the average is short, so that the random start does not linger in it.
            span = min(self.settings.averaging_epochs * self.steps_per_epoch, step / 2)
            with torch.no_grad():
                torch._foreach_lerp_(self._averages, self._parameters, 1 / (1 + span))
                for ours, trained in self._statistics:
                    ours.copy_(trained)

    def _learning_rate(self, step: int) -> float:
        """A linear warm-up, then half a cosine."""
        warmup = self.settings.warmup_epochs * self.steps_per_epoch
        if step < warmup:
            return self.settings.learning_rate * (step + 1) / warmup
        progress = (step - warmup) / (self.settings.epochs * self.steps_per_epoch - warmup)
        return self.settings.learning_rate * (1 + math.cos(math.pi * progress)) / 2

    def _learn_from_training_set(self) -> None:
        examples, classifier = self.examples, self.classifier
        passes = examples.passes(range(len(examples)), self.device)
        classifier.tile_scale.fit(b.features for b, _ in examples.batches(passes, self.device))
        if classifier.blueprint.context:
            contexts = (b.context_features for b, _ in examples.batches(passes, self.device))
            classifier.context_scale.fit(context for context in contexts if context is not None)
        labels = examples.patient_labels()
        classifier.model.prepare(
            {task: torch.from_numpy(numbers) for task, numbers in labels.items()}
        )

    def _is_done(self, record: Record) -> bool:
        epochs, patience = len(record.history), self.settings.patience
        stale = epochs - 1 - max(record.best_epoch, self.settings.warmup_epochs - 1)
        return epochs >= self.settings.epochs or (patience is not None and stale >= patience)
