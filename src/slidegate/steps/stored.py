"""A step's result that later steps and reruns read back."""

from pathlib import Path
from typing import Self

from slidegate.runtime.files import write_text
from slidegate.study.base import Section
from slidegate.study.workspace import Workspace


class Stored(Section):
    @classmethod
    def path(cls, workspace: Workspace) -> Path:
        raise NotImplementedError

    @classmethod
    def read(cls, workspace: Workspace) -> Self:
        return cls.model_validate_json(cls.path(workspace).read_bytes())

    @classmethod
    def read_if_whole(cls, workspace: Workspace) -> Self | None:
        """Return None if the file is absent or damaged, in which case its step runs again."""
        try:
            return cls.read(workspace)
        except (FileNotFoundError, ValueError):
            return None

    def write(self, workspace: Workspace) -> Self:
        write_text(self.path(workspace), self.model_dump_json(indent=1))
        return self
