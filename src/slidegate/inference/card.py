"""What a packaged model says about itself."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from slidegate.errors import InputError
from slidegate.evaluation.predictions import Decider
from slidegate.features.imports import Provenance
from slidegate.features.store import Extraction
from slidegate.files import key_of
from slidegate.study.base import Section, problems_of
from slidegate.study.learning import Model

FORMAT_VERSION = 1
"""Raise it when a release could no longer use the folders that the one before it wrote."""
CARD_FILE = "model.json"
ENCODER_FILE = "encoder.safetensors"
REFERENCE_FILE = "reference.safetensors"


class Fingerprints(Section):
    """The patients and slides that a model was trained or tuned on, as salted hashes."""

    salt: str
    hashes: list[str]

    @classmethod
    def of(cls, salt: str, ids: Iterable[str]) -> Self:
        return cls(salt=salt, hashes=sorted({key_of(salt, name.casefold()) for name in ids}))

    def among(self, ids: Iterable[str]) -> set[str]:
        known = set(self.hashes)
        return {name for name in ids if key_of(self.salt, name.casefold()) in known}


class Card(Section):
    format_version: int = FORMAT_VERSION
    extraction: Extraction | None
    """How it tiles and embeds a slide. None if it was trained on imported features."""
    imported: Provenance | None
    model: Model
    features: int
    context: bool
    members: list[str]
    """The weight files of the models whose probabilities are averaged."""
    decider: Decider
    data_version: str
    seen: Fingerprints
    familiar_distances: dict[int, float]
    """By percentile: how far internal slides lie from the training data. The limit is 1."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / CARD_FILE).is_file():
            raise InputError(f"{folder} does not hold a Slidegate model.")
        try:
            stored = json.loads((folder / CARD_FILE).read_bytes())
            # First, because a newer format's keys would be reported as typing mistakes.
            if (version := stored["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"The model has format {version}, and this Slidegate reads up to "
                    f"{FORMAT_VERSION}. Upgrade Slidegate, or use `mlflow models serve`, which "
                    "runs the code that the model carries."
                )
            return cls.model_validate(stored)
        except (ValueError, LookupError, TypeError) as error:
            cause = problems_of(error)[0] if isinstance(error, ValidationError) else error
            raise InputError(
                f"The model's {CARD_FILE} is damaged, or from a newer Slidegate: {cause}"
            ) from error
