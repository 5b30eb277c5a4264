"""Turns a variant's trials into a folder that predicts on its own."""

import shutil
from pathlib import Path

import pandas as pd

from slidegate.features.imports import Provenance
from slidegate.files import key_of, write_text
from slidegate.inference.card import CARD_FILE, ENCODER_FILE, Card, Fingerprints
from slidegate.steps.plan import Ensemble


def package(ensemble: Ensemble, data_version: str, folder: Path) -> None:
    features, trials = ensemble.features, ensemble.trials
    members = [f"member-{number}.safetensors" for number in range(len(trials))]
    for trial, member in zip(trials, members, strict=True):
        shutil.copyfile(trial.weights, folder / member)
    if features.extraction and features.weights and features.extraction.encoder.recipe.shareable:
        from slidegate.features.networks import TileNetwork

        TileNetwork(features.extraction.encoder.recipe, features.weights).save(
            folder / ENCODER_FILE
        )
    first = trials[0].result()
    card = Card(
        extraction=features.extraction,
        imported=None
        if features.extraction
        else Provenance.model_validate(features.store.settings()),
        model=ensemble.variant.model,
        features=first.features,
        context=first.context,
        members=members,
        decider=ensemble.decider,
        data_version=data_version,
        seen=fingerprints(ensemble),
    )
    write_text(folder / CARD_FILE, card.model_dump_json(indent=1))


def fingerprints(ensemble: Ensemble) -> Fingerprints:
    used = pd.concat(trial.slides[trial.slides["part"] != "test"] for trial in ensemble.trials)
    salt = key_of([trial.key for trial in ensemble.trials])
    return Fingerprints.of(salt, [*used["patient_id"], *used["slide_checksum"]])
