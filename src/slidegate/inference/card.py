"""What a packaged model says about itself."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

from slidegate.errors import InputError
from slidegate.evaluation.predictions import Decider
from slidegate.features.imports import Provenance
from slidegate.features.store import Extraction
from slidegate.files import key_of
from slidegate.study.base import Section
from slidegate.study.learning import Model

FORMAT_VERSION = 1
CARD_FILE = "model.json"
ENCODER_FILE = "encoder.safetensors"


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

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / CARD_FILE).is_file():
            raise InputError(f"{folder} does not hold a Slidegate model.")
        return cls.model_validate_json((folder / CARD_FILE).read_bytes())
