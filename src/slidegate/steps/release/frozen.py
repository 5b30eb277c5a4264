"""Scores a study's slides with a packaged model, under that model's own tiling and encoder."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from slidegate.backends.pyfunc import fetch_packaged
from slidegate.errors import InputError, listing
from slidegate.evaluation.predictions import truth_column
from slidegate.features.bags import StoredBag
from slidegate.features.imports import Provenance, require_alike
from slidegate.features.store import OK
from slidegate.inference.card import Card, weights_of
from slidegate.inference.fingerprints import Fingerprints
from slidegate.steps.embed.embed import index_features
from slidegate.steps.embed.feature_sets import FeatureSet, imported_set
from slidegate.steps.sweep.ensembles import labelled_slides, with_bags
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace


@contextmanager
def fetched(uri: str, workspace: Workspace) -> Iterator[Path]:
    """The model's folder, in a place that Ray's workers see too."""
    workspace.state.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workspace.state) as scratch:
        yield fetch_packaged(uri, Path(scratch)).absolute()


def embed_for(
    folder: Path, study: Study, workspace: Workspace, cohorts: list[str]
) -> tuple[FeatureSet, pd.DataFrame]:
    """Make the bags that the model reads. Returns them with their index."""
    card = Card.read(folder)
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
    index, _ = index_features([features], study, workspace, cohorts)
    if card.imported:
        found = Provenance.model_validate(features.store.settings())
        require_alike(card.imported, found, "the study", "the model was trained on")
    return features, index


def score_frozen(
    folder: Path, seen: Fingerprints, study: Study, workspace: Workspace, cohorts: list[str]
) -> pd.DataFrame:
    """Return these cohorts' slides, with predictions and whether the model has `seen` them.

    A patient has been seen if their id, or any of their slides, was trained or tuned on.
    """
    from slidegate.inference.predictor import Predictor

    features, index = embed_for(folder, study, workspace, cohorts)
    predictor = Predictor(folder)
    slides = labelled_slides(study, workspace)
    slides = with_bags(slides[slides["cohort"].isin(cohorts)], index)
    for task in predictor.card.decider.scheme.tasks.keys() - study.labels.tasks.keys():
        slides[truth_column(task)] = ""
    names = slides.loc[slides["status"] == OK, "slide_id"]
    scores = predictor.score({name: StoredBag(features.store.bag(name)) for name in names})
    return slides.assign(seen=seen.covers(slides)).join(scores, on="slide_id")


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
