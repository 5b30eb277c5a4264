"""Scores a study's slides with a packaged model, under that model's own tiling and encoder."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pandas as pd

from slidegate.backends.pyfunc import fetch_packaged
from slidegate.cohorts.tables import save_csv
from slidegate.errors import InputError, listing
from slidegate.evaluation.predictions import truth_column
from slidegate.features.bags import StoredBag
from slidegate.features.imports import require_alike
from slidegate.features.store import OK, FeatureStore
from slidegate.inference.card import CARD_FILE, REFERENCE_FILE, Card, weights_of
from slidegate.inference.fingerprints import Fingerprints
from slidegate.runtime.files import key_of
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.embed.embed import index_features
from slidegate.steps.embed.feature_sets import FeatureSet, imported_set
from slidegate.steps.receipts import Receipt
from slidegate.steps.sweep.ensembles import labelled_slides, with_bags
from slidegate.study.cohort import RegionChoice
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace


@contextmanager
def fetched(uri: str, workspace: Workspace) -> Iterator[Path]:
    """The model's folder, in a place that Ray's workers see too."""
    workspace.state.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workspace.state) as scratch:
        yield fetch_packaged(uri, Path(scratch)).absolute()


def embed_for(
    folder: Path, cohorts: list[str], context: Context, name: str
) -> tuple[FeatureSet, pd.DataFrame]:
    """Make the bags that the model reads, and return them with their index. `name` is shown."""
    study, workspace, card = context.study, context.workspace, Card.read(folder)
    _require_same_classes(card, study)
    if study.imports_features != bool(card.imported):
        needs, has = ("features", "slides") if card.imported else ("slides", "features")
        raise InputError(f"The model reads {needs}, and the study's cohorts give {has}.")
    if card.extraction is None:
        features = imported_set(study, workspace, card.imported_limit)
    else:
        given = workspace.locate(study.encoder.weights) if study.encoder.weights else None
        weights = weights_of(card.extraction, folder, given)
        features = FeatureSet.extracted(workspace, card.extraction, weights)
    activity = f"Embedding slides for {name}"
    index, made = index_features([features], cohorts, context, activity)
    if made:
        context.progress.finish(activity, f"{made:,} new bags")
    else:
        context.progress.clear(activity)
    if card.imported and features.imported:
        require_alike(card.imported, features.imported, "the study", "the model was trained on")
    return features, index


def score_frozen(
    folder: Path, seen: Fingerprints, cohorts: list[str], context: Context, name: str
) -> pd.DataFrame:
    """Return these cohorts' slides, with predictions and whether the model has `seen` them.

    A patient has been seen if their id, or any of their slides, was trained or tuned on.
    """
    study, card = context.study, Card.read(folder)
    features, index = embed_for(folder, cohorts, context, name)
    slides = labelled_slides(study, context.workspace)
    slides = with_bags(slides[slides["cohort"].isin(cohorts)], index)
    for task in card.decider.scheme.tasks.keys() - study.labels.tasks.keys():
        slides[truth_column(task)] = ""

    usable = slides[slides["status"] == OK]
    files = [folder / name for name in (CARD_FILE, REFERENCE_FILE, *card.members)]
    if lost := [path for path in files if not path.is_file()]:
        raise InputError(f"The model lacks its file {lost[0]}.")
    inputs = keys.frozen_scores(list(map(context.checksums.of_file, files)), features.key, usable)
    path = context.workspace.frozen_scores / key_of(inputs) / "scores.csv"
    receipt = Receipt(path.with_name("receipt.json"), path.parent)
    if receipt.objections(inputs):
        score = partial(_score, folder, features.store)
        (table,) = context.ray.map(score, [list(usable["slide_id"])])
        save_csv(table.reset_index(), path)
        receipt.write(inputs, [path])
    texts = dict.fromkeys(["slide_id", *card.decider.outputs], str)
    scores = pd.read_csv(path, dtype=texts, na_filter=False).set_index("slide_id")
    return slides.assign(seen=seen.covers(slides)).join(scores, on="slide_id")


def cut_otherwise(
    name: str, trained: RegionChoice | None, cohorts: list[str], study: Study
) -> list[str]:
    """Say which cohorts have outlines though the model of this name had none, or the reverse."""
    ways = {True: "within outlines", False: "on whole slides"}
    return [
        f"{name.capitalize()} was trained {ways[bool(trained)]}, and is scored {ways[not trained]} "
        f"in '{cohort}'. These results hold only for slides that are given to it in that way."
        for cohort in cohorts
        if bool(study.cohorts[cohort].regions) != bool(trained)
    ]


def _score(folder: Path, store: FeatureStore, slide_ids: list[str]) -> pd.DataFrame:
    from slidegate.inference.predictor import Predictor  # Only a worker needs torch.

    return Predictor(folder).score({name: StoredBag(store.bag(name)) for name in slide_ids})


def _require_same_classes(card: Card, study: Study) -> None:
    theirs = card.decider.scheme.learnt
    shared = [task for task in card.decider.thresholds if task in study.labels.tasks]
    if not shared:
        raise InputError(
            f"The model predicts {listing(card.decider.thresholds)}, and the study's labels have "
            "no task of such a name."
        )
    for task in theirs.keys() & study.labels.tasks.keys():
        if set(theirs[task].classes) != set(study.labels.tasks[task].classes):
            raise InputError(
                f"The model's classes of '{task}' are {listing(theirs[task].classes, 10)}, and the "
                f"study's {listing(study.labels.tasks[task].classes, 10)}."
            )
