"""A receipt says what a stored result was made from, and what its files held when it was made."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from slidegate.errors import listing
from slidegate.runtime.files import file_digest, files_in, write_text

Inputs = Mapping[str, str]
"""The key of each thing that a result depends on, under a name that can be shown to the user."""

Digest = Callable[[Path], str]
NOT_MADE = "not made yet"


def md5_of(path: Path) -> str:
    return file_digest(path, "md5")


@dataclass(frozen=True)
class Receipt:
    """It is written after the result, so a result without one counts as unfinished."""

    path: Path
    folder: Path
    """The files are named from here, so that a study can be moved."""

    def write(self, inputs: Inputs, outputs: Iterable[Path], digest: Digest = md5_of) -> None:
        files = [file for output in outputs for file in files_in(output)]
        sums = {file.relative_to(self.folder).as_posix(): digest(file) for file in files}
        write_text(self.path, json.dumps({"inputs": inputs, "files": sums}, indent=1))

    def objections(self, inputs: Inputs, digest: Digest = md5_of) -> list[str]:
        """Return why the result has to be made again; nothing if it still holds."""
        if (stored := self.read()) is None:
            return [NOT_MADE]
        then, files = stored
        if then != inputs:
            changed = [name for name, key in inputs.items() if then.get(name, key) != key]
            return [f"changed: {listing(changed or ['its inputs'], 4)}"]
        damaged = [
            name
            for name, checksum in files.items()
            if not (self.folder / name).is_file() or digest(self.folder / name) != checksum
        ]
        return [f"missing or altered: {listing(damaged, 3)}"] if damaged else []

    def read(self) -> tuple[dict[str, str], dict[str, str]] | None:
        """The inputs and each file's checksum; None if the receipt is absent or damaged."""
        try:
            stored = json.loads(self.path.read_bytes())
            return dict(stored["inputs"]), dict(stored["files"])
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return None

    def withdraw(self) -> None:
        self.path.unlink(missing_ok=True)
