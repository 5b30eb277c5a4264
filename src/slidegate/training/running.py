"""Trains and scores a trial. Every worker of a process group calls `train_trial`."""

import hashlib
import time

import numpy as np
import pandas as pd
import torch

from slidegate.evaluation.predictions import truth_column
from slidegate.features.bags import Bag, StoredBag
from slidegate.models.classifier import Classifier, as_bytes
from slidegate.models.interface import NO_LABEL, Blueprint
from slidegate.runtime.files import atomic, write_text
from slidegate.runtime.hardware import best_device
from slidegate.runtime.progress import Progress
from slidegate.study.schema import stratum_column
from slidegate.training.checkpoints import Record
from slidegate.training.examples import BagSource, Examples, HeldBag
from slidegate.training.loop import Trainer
from slidegate.training.process_group import ProcessGroup
from slidegate.training.scoring import probabilities_of
from slidegate.training.trials import Trial, TrialResult

_TILES_PER_THREAD = 256


def load_classifier(trial: Trial) -> Classifier:
    result = trial.result()
    return Classifier.load(_blueprint(trial, result.features, result.context), trial.weights)


def predict(trial: Trial, slides: pd.DataFrame) -> pd.DataFrame:
    """Score slides with a finished trial."""
    classifier = load_classifier(trial).to(best_device())
    probabilities = probabilities_of(
        classifier, _examples(trial, slides, trial.result().categories)
    )
    return trial.decider().table(probabilities, pd.Index(slides["slide_id"])).reset_index()


def train_trial(trial: Trial, progress: Progress) -> None:
    """Train, carrying on from the checkpoint. The first worker writes the weights and result."""
    started, group, settings = time.time(), ProcessGroup.current(), trial.variant.training
    train, validation = trial.part("train"), trial.part("validation")
    column = trial.variant.model.column
    categories = sorted(set(train[stratum_column(column)]) - {""}) if column else []
    examples = _examples(trial, train, categories)
    # More threads than a step has work for only wait for each other.
    tiles = trial.tiles_per_step // group.size
    torch.set_num_threads(min(torch.get_num_threads(), 1 + tiles // _TILES_PER_THREAD))
    first = examples.load(0)
    blueprint = _blueprint(trial, first.features.shape[1], first.context_features is not None)

    def show(record: Record) -> None:
        if group.is_first:
            epoch, auroc = len(record.history), record.history[-1]["validation/auroc"]
            note = f"epoch {epoch}, validation AUROC {auroc:.3f}"
            progress.report(trial.name, epoch - 0.5, settings.epochs, note)

    trainer = Trainer(blueprint, settings, examples, views=trial.variant.encoder.views)
    classifier, record = trainer.fit(
        _examples(trial, validation, categories), checkpoint=trial.checkpoint, on_epoch=show
    )
    weights = as_bytes(classifier.model)
    checksums = group.gather(hashlib.sha256(weights).hexdigest())
    if not group.is_first:
        return
    with atomic(trial.weights) as temporary:
        classifier.save(temporary)
    result = TrialResult(
        features=blueprint.features,
        context=blueprint.context,
        categories=categories,
        thresholds=classifier.thresholds(),
        history=record.history,
        best_epoch=record.best_epoch,
        worker_checksums=checksums,
        started=started,
        ended=time.time(),
    )
    write_text(trial.result_file, result.model_dump_json())


def _blueprint(trial: Trial, features: int, context: bool) -> Blueprint:
    return Blueprint(
        scheme=trial.scheme,
        settings=trial.variant.model,
        features=features,
        context=context,
        code=trial.code,
    )


def _examples(trial: Trial, slides: pd.DataFrame, categories: list[str]) -> Examples:
    model = trial.variant.model
    bags: list[BagSource]
    if model.reads_slides:
        bags = [StoredBag(trial.store.bag(slide_id)) for slide_id in slides["slide_id"]]
    else:
        # A bag of one tile, whose features say which value the column has.
        values = slides[stratum_column(model.column)] if model.column else [""] * len(slides)
        rows = [[[value == known for known in categories] or [False]] for value in values]
        bags = [HeldBag(Bag(np.array(row, dtype=np.float16))) for row in rows]
    labels = {
        name: slides[truth_column(name)]
        .map({class_name: number for number, class_name in enumerate(task.classes)})
        .fillna(NO_LABEL)
        .to_numpy(dtype=np.int64)
        for name, task in trial.scheme.learnt.items()
    }
    return Examples(bags, labels, pd.factorize(slides["patient_id"])[0], model.magnification)
