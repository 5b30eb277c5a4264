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

    def write(self, workspace: Workspace) -> Self:
        write_text(self.path(workspace), self.model_dump_json(indent=1))
        return self
