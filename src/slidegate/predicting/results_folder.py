"""The folder that `predict` writes to."""

import json
import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from slidegate.errors import SlidegateError
from slidegate.inference.results import Row
from slidegate.runtime.files import key_of, write_text

# At four bytes a character, still a name that every file system takes.
_LONGEST_NAME = 56
_PATIENT_DATA = "/*predictions.*\n/heatmaps/\n/earlier/\n/.finished/\n"


@dataclass(frozen=True)
class ResultsFolder:
    folder: Path

    @property
    def slides(self) -> Path:
        return self.folder / "predictions.csv"

    @property
    def patients(self) -> Path:
        return self.folder / "patient-predictions.csv"

    @property
    def index(self) -> Path:
        return self.folder / "predictions.html"

    def page(self, slide_id: str) -> Path:
        return self._heatmaps / f"{file_name(slide_id)}.html"

    def geojson(self, slide_id: str) -> Path:
        return self._heatmaps / f"{file_name(slide_id)}.geojson"

    @contextmanager
    def resumed(self, keys: Mapping[str, str]) -> Iterator[dict[str, Row]]:
        """Yield the rows that an earlier run finished from the same inputs, by slide id.

        Its other results move to `earlier/`, where they cannot pass for this run's.
        """
        self._records.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._records / "lock").acquire(timeout=0)
        except Timeout:
            raise SlidegateError(f"Another command is writing to {self.folder}.") from None
        with lock:
            if not (ignored := self.folder / ".gitignore").exists():
                write_text(ignored, _PATIENT_DATA)
            rows = {name: row for name, key in keys.items() if (row := self._recall(name, key))}
            records = {self._record(name) for name in rows}
            outdated = set(self._records.glob("*.json")) - records
            kept = {path for name in rows for path in self._files(name)}
            stale = [p for s in ("html", "geojson") for p in self._heatmaps.glob(f"*.{s}")]
            stale = [path for path in stale if path not in kept]
            tables = [path for path in (self.slides, self.patients, self.index) if path.exists()]
            # Tables of nothing but the rows that are kept are about to be written again.
            self._set_aside(stale + (tables if outdated or not rows else []))
            for record in outdated:
                record.unlink()
            yield rows

    def remember(self, slide_id: str, key: str, row: Row) -> None:
        files = [path.name for path in self._files(slide_id) if path.exists()]
        write_text(self._record(slide_id), json.dumps({"key": key, "row": row, "files": files}))

    def _recall(self, slide_id: str, key: str) -> Row | None:
        if not self._record(slide_id).exists():
            return None
        record = json.loads(self._record(slide_id).read_bytes())
        whole = all((self._heatmaps / name).exists() for name in record["files"])
        return record["row"] if whole and record["key"] == key else None

    def _set_aside(self, paths: list[Path]) -> None:
        if not paths:
            return
        (earlier := self.folder / "earlier").mkdir(exist_ok=True)
        aside = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir=earlier))
        aside.chmod(earlier.stat().st_mode)
        for path in paths:
            target = aside / path.relative_to(self.folder)
            target.parent.mkdir(exist_ok=True)
            path.rename(target)

    def _files(self, slide_id: str) -> list[Path]:
        return [self.page(slide_id), self.geojson(slide_id)]

    def _record(self, slide_id: str) -> Path:
        return self._records / f"{file_name(slide_id)}.json"

    @property
    def _heatmaps(self) -> Path:
        return self.folder / "heatmaps"

    @property
    def _records(self) -> Path:
        return self.folder / ".finished"


def file_name(slide_id: str) -> str:
    """The id itself if it is a plain name; else what is plain of it, and a hash."""
    plain = re.sub(r"^[.-]|[^\w.-]", "_", slide_id)[:_LONGEST_NAME]
    return plain if plain and plain == slide_id else f"{plain}~{key_of(slide_id)[:8]}"
