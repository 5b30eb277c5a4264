"""The feature store: a folder per set of settings, and in it a bag or a failure per slide."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from slidegate.features.bags import FORMAT_VERSION, read_attributes
from slidegate.features.recipes import PinnedEncoder
from slidegate.features.tissue import TissueFilter
from slidegate.files import key_of, write_text
from slidegate.slides.formats import READER_VERSION
from slidegate.study.base import Section
from slidegate.study.tiles import Tiles

OK = "ok"
MISSING = "missing"
SETTINGS_FILE = "settings.json"


class Extraction(Section):
    """Everything but the slide that decides a bag."""

    tiles: Tiles
    encoder: PinnedEncoder
    precision: Literal["auto", "float32"]
    tissue: TissueFilter | None = None

    @property
    def key(self) -> str:
        sorting = self.tissue and (
            self.tissue.classifier.network.weights_sha256,
            self.tissue.tumour,
        )
        tiles = self.tiles.model_dump()
        return key_of(FORMAT_VERSION, READER_VERSION, tiles, self.encoder_key, sorting)

    @property
    def encoder_key(self) -> str:
        recipe = self.encoder.recipe.model_dump(exclude={"repository", "shareable"})
        return key_of(recipe, self.encoder.weights_sha256, self.precision)

    @property
    def decoded_tiles(self) -> Tiles:
        """Tumour can be anywhere, so its limit applies only once every tile has been seen."""
        limit = None if self.tissue else self.tiles.limit
        return self.tiles.model_copy(update={"keep": "tissue", "limit": limit})

    @property
    def decoding(self) -> str:
        """Extractions of one study that share this can share their pass over a slide."""
        return key_of(self.decoded_tiles.model_dump(), self.precision)


@dataclass(frozen=True)
class Weights:
    """The files of an extraction's networks."""

    encoder: Path
    tissue: Path | None = None


class Entry(Section):
    """A row of the feature index."""

    slide_id: str
    status: str
    reason: str = ""
    tiles: int = 0
    damaged_tiles: int = 0
    slide_checksum: str = ""
    input_key: str = ""


@dataclass(frozen=True)
class FeatureStore:
    folder: Path

    def bag(self, slide_id: str) -> Path:
        return self.folder / f"{slide_id}.h5"

    def picture(self, slide_id: str) -> Path:
        return self.folder / "qc" / f"{slide_id}.jpg"

    def lookup(self, slide_id: str, input_key: str, views: int = 1) -> Entry | None:
        """Return what an earlier run made of this very input, if anything."""
        stored = read_attributes(self.bag(slide_id))
        if stored.get("input_key") == input_key and stored["views"] >= views:
            return entry_of(slide_id, stored)
        if (failure := self._failure(slide_id)).exists():
            entry = Entry.model_validate_json(failure.read_bytes())
            return entry if entry.input_key == input_key else None
        return None

    def remember_failure(self, entry: Entry) -> None:
        # An unreadable slide may be a passing fault of the disk or network, so it is tried again.
        if entry.status != "unreadable":
            write_text(self._failure(entry.slide_id), entry.model_dump_json())

    def describe(self, settings: Section) -> None:
        write_text(self.folder / SETTINGS_FILE, settings.model_dump_json(indent=1))

    def settings(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / SETTINGS_FILE).read_bytes()))

    def _failure(self, slide_id: str) -> Path:
        return self.folder / "failed" / f"{slide_id}.json"


def entry_of(slide_id: str, attributes: dict[str, Any]) -> Entry:
    names = ("tiles", "damaged_tiles", "slide_checksum", "input_key")
    return Entry(slide_id=slide_id, status=OK, **{name: attributes[name] for name in names})
