"""The feature store: a folder per set of settings, and in it a bag or a failure per slide."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from slidegate.features.bags import read_attributes
from slidegate.features.recipes import PinnedEncoder
from slidegate.features.tissue import TissueFilter
from slidegate.runtime.files import key_of, write_text
from slidegate.study.base import Section
from slidegate.study.tiles import Tiles

OK = "ok"
MISSING = "missing"
SETTINGS_FILE = "settings.json"
_NOTES = "entries.json"


class Extraction(Section):
    """Everything but the slide that decides a bag."""

    tiles: Tiles
    encoder: PinnedEncoder
    precision: Literal["auto", "float32"]
    tissue: TissueFilter | None = None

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
    lost_to_ink: float | None = None
    lost_to_blur: float | None = None
    """Shares of its tissue. None for a slide that has no mask."""
    slide_checksum: str = ""
    input_key: str = ""
    views: int = 1
    provenance: str = ""
    """Of an imported bag, as JSON."""

    def serves(self, input_key: str, views: int) -> bool:
        return self.input_key == input_key and self.views >= views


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
        if stored and (entry := entry_of(slide_id, stored)).serves(input_key, views):
            return entry
        with suppress(FileNotFoundError, ValueError):  # A damaged note counts as none.
            entry = Entry.model_validate_json(self._failure(slide_id).read_bytes())
            return entry if entry.input_key == input_key else None
        return None

    def lookup_all(self, wanted: Iterable[tuple[str, str, int]]) -> dict[str, Entry]:
        """`lookup` for each slide id, input key and number of views."""
        noted = self._noted()
        found = (
            noted[name]
            if name in noted and noted[name].serves(key, views)
            else self.lookup(name, key, views)
            for name, key, views in wanted
        )
        return {entry.slide_id: entry for entry in found if entry}

    def _noted(self) -> dict[str, Entry]:
        """Of the bags that are as `note` last saw them. Opening each takes far longer."""
        with suppress(FileNotFoundError, ValueError):
            return {
                name: Entry.model_construct(**fields)
                for name, (stamp, fields) in json.loads((self.folder / _NOTES).read_bytes()).items()
                if stamp == self._stamp(name)
            }
        return {}

    def note(self, entries: Iterable[Entry]) -> None:
        bags = {entry.slide_id: entry for entry in entries if entry.status == OK}
        notes = {name: (self._stamp(name), vars(e)) for name, e in (self._noted() | bags).items()}
        write_text(self.folder / _NOTES, json.dumps(notes))

    def remember_failure(self, entry: Entry) -> None:
        # An unreadable slide may be a passing fault of the disk or network, so it is tried again.
        if entry.status != "unreadable":
            write_text(self._failure(entry.slide_id), entry.model_dump_json())

    def describe(self, settings: Section) -> None:
        write_text(self.folder / SETTINGS_FILE, settings.model_dump_json(indent=1))

    def settings(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / SETTINGS_FILE).read_bytes()))

    def _stamp(self, slide_id: str) -> str:
        try:
            status = os.stat(f"{self.folder}/{slide_id}.h5")  # noqa: PTH116  Three times as fast.
        except FileNotFoundError:
            return ""
        return f"{status.st_size}:{status.st_mtime_ns}"

    def _failure(self, slide_id: str) -> Path:
        return self.folder / "failed" / f"{slide_id}.json"


def entry_of(slide_id: str, attributes: dict[str, Any]) -> Entry:
    names = attributes.keys() & Entry.model_fields.keys()
    return Entry(slide_id=slide_id, status=OK, **{name: attributes[name] for name in names})
