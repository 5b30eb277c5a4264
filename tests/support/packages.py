"""Packaged models made by hand, without a study."""

import numpy as np

from slidegate.evaluation.predictions import Decider
from slidegate.features.imports import Provenance
from slidegate.inference.card import CARD_FILE, REFERENCE_FILE, Card
from slidegate.inference.familiarity import fit_reference, summary_of
from slidegate.inference.fingerprints import Fingerprints


def package(folder, classifiers, familiar, extraction=None):
    """`familiar` are the bags that it counts as its training data."""
    folder.mkdir(parents=True, exist_ok=True)
    blueprint = classifiers[0].blueprint
    members = [f"member-{number}.safetensors" for number in range(len(classifiers))]
    for classifier, member in zip(classifiers, members, strict=True):
        classifier.save(folder / member)
    reference, distances = fit_reference(np.array([summary_of(bag) for bag in familiar]))
    reference.save(folder / REFERENCE_FILE)
    card = Card(
        extraction=extraction,
        imported=None if extraction else Provenance(context=blueprint.context),
        model=blueprint.settings,
        features=blueprint.features,
        context=blueprint.context,
        members=members,
        decider=Decider(scheme=blueprint.scheme, thresholds=classifiers[0].thresholds()),
        data_version="0" * 16,
        seen=Fingerprints(salt="salt", hashes=[]),
        familiar_distances=distances,
    )
    (folder / CARD_FILE).write_text(card.model_dump_json())
    return folder
