"""Turns a variant's trials into a folder that predicts on its own."""

import shutil
from pathlib import Path

import numpy as np

from slidegate.features.bags import StoredBag, at_magnification
from slidegate.features.presets import Recipe
from slidegate.features.tissue import TISSUE_FILE
from slidegate.inference.card import CARD_FILE, ENCODER_FILE, REFERENCE_FILE, Card
from slidegate.inference.familiarity import Reference, fit_reference, summary_of
from slidegate.inference.fingerprints import Fingerprints
from slidegate.runtime.files import key_of, write_text
from slidegate.steps.sweep.ensembles import Ensemble

_REFERENCE_PATIENTS = 500


def package(ensemble: Ensemble, data_version: str, folder: Path) -> None:
    features, trials = ensemble.features, ensemble.trials
    members = [f"member-{number}.safetensors" for number in range(len(trials))]
    for trial, member in zip(trials, members, strict=True):
        shutil.copyfile(trial.weights, folder / member)
    if features.extraction and features.weights and features.extraction.encoder.recipe.shareable:
        _add_encoder(features.extraction.encoder.recipe, features.weights.encoder, folder)
    if features.weights and features.weights.tissue:
        shutil.copyfile(features.weights.tissue, folder / TISSUE_FILE)
    reference, familiar_distances = _reference(ensemble)
    reference.save(folder / REFERENCE_FILE)
    first = trials[0].result()
    card = Card(
        extraction=features.extraction,
        imported=features.imported,
        imported_limit=features.limit,
        model=ensemble.variant.model,
        code=trials[0].code,
        regions=ensemble.regions,
        features=first.features,
        context=first.context,
        members=members,
        decider=ensemble.decider,
        data_version=data_version,
        seen=Fingerprints.shareable(_salt(ensemble), ensemble.learnt_from),
        familiar_distances=familiar_distances,
    )
    write_text(folder / CARD_FILE, card.model_dump_json(indent=1))


def _add_encoder(recipe: Recipe, weights: Path, folder: Path) -> None:
    if weights.suffix == Path(ENCODER_FILE).suffix:
        shutil.copyfile(weights, folder / ENCODER_FILE)
        return
    from slidegate.features.networks import TileNetwork  # Slow to import, and seldom needed.

    TileNetwork(recipe, weights).save(folder / ENCODER_FILE)


def fingerprints(ensemble: Ensemble) -> Fingerprints:
    """Of every patient and slide that it was trained or tuned on, private ids included."""
    return Fingerprints.of(_salt(ensemble), ensemble.learnt_from)


def _salt(ensemble: Ensemble) -> str:
    return key_of([trial.key for trial in ensemble.trials])


def _reference(ensemble: Ensemble) -> tuple[Reference, dict[int, float]]:
    """From a slide each of some patients: a patient's second slide would seem too familiar."""
    shuffled = ensemble.learnt_from.sample(frac=1, random_state=0)
    chosen = shuffled.drop_duplicates("patient_id")["slide_id"][:_REFERENCE_PATIENTS]
    store, magnification = ensemble.features.store, ensemble.variant.model.magnification
    bags = (at_magnification(StoredBag(store.bag(name)).load(), magnification) for name in chosen)
    return fit_reference(np.array([summary_of(bag) for bag in bags]))
