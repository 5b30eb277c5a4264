"""What a packaged model says about itself."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from slidegate.errors import InputError, listing
from slidegate.evaluation.predictions import Decider
from slidegate.features.imports import Provenance
from slidegate.features.recipes import published_weights
from slidegate.features.store import Extraction, Weights
from slidegate.features.tissue import TISSUE_FILE
from slidegate.inference.fingerprints import Fingerprints
from slidegate.runtime.files import file_digest
from slidegate.slides.outline_choice import OutlineFile
from slidegate.study.base import Section, problems_of
from slidegate.study.cohort import RegionChoice
from slidegate.study.learning import Model
from slidegate.study.user_code import Code

FORMAT_VERSION = 2
"""Raise it when the release before could no longer use a model's folder. All older ones open."""
CARD_FILE = "model.json"
ENCODER_FILE = "encoder.safetensors"
REFERENCE_FILE = "reference.safetensors"


class Card(Section):
    """The description that is stored beside a packaged model's weights."""

    format_version: int = FORMAT_VERSION
    extraction: Extraction | None
    """How it tiles and embeds a slide. None if it was trained on imported features."""
    imported: Provenance | None
    imported_limit: int | None = None
    """The most tiles that it reads of a feature file."""
    model: Model
    code: Code | None = None
    """The source of a user's own model."""
    regions: RegionChoice | None = None
    """Which outlines its training slides were cut to, if any."""
    features: int
    context: bool
    members: list[str]
    """The weight files of the models whose probabilities are averaged."""
    decider: Decider
    data_version: str
    seen: Fingerprints
    familiar_distances: dict[int, float]
    """By percentile: how far internal slides lie from the training data. The limit is 1."""

    @property
    def carried_code(self) -> list[Code]:
        """All that it would run of a user's: its model, and its encoder."""
        encoder = self.extraction.encoder.recipe.code if self.extraction else None
        return list(filter(None, [self.code, encoder]))

    def outline(self, path: Path | None) -> OutlineFile | None:
        """Return how a new slide is cut by its file of outlines: as the training slides were."""
        if path:
            return OutlineFile(path, self.regions or RegionChoice(), file_digest(path))
        is_needed = self.regions and self.regions.missing == "skip"
        return OutlineFile(None, RegionChoice()) if is_needed else None

    def require_trusted(self, known: Iterable[Code] = ()) -> None:
        """Refuse a model from elsewhere that carries code, other than this `known` code."""
        if names := [code.name for code in self.carried_code if code not in list(known)]:
            raise InputError(
                f"This model carries Python code ({listing(names)}), which could do anything on "
                f"this machine. Read it under `code` in its {CARD_FILE}. If you trust it, give "
                "--trust-code, or `trust_code=True` in Python."
            )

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


def weights_of(extraction: Extraction, folder: Path, given: Path | None) -> Weights:
    """Find a model's encoder weights: in its folder, else at `given`, else as published."""
    encoder = folder / ENCODER_FILE
    if not encoder.exists():
        # The file that the study names may hold another encoder's weights.
        if given and given.is_file() and file_digest(given) == extraction.encoder.weights_sha256:
            return Weights(given, folder / TISSUE_FILE)
        encoder = published_weights(extraction.encoder.recipe)
        if file_digest(encoder) != extraction.encoder.weights_sha256:
            raise InputError(
                f"{encoder} is not the {extraction.encoder.name} that the model was trained with "
                f"(SHA-256 {extraction.encoder.weights_sha256}). Give that file as "
                "`encoder.weights`."
            )
    return Weights(encoder, folder / TISSUE_FILE)
