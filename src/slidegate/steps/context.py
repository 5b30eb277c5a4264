"""What every step is given."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from slidegate.backends.mlflow.tracked import Tracked, read_tracked
from slidegate.backends.ray.session import RayOnDemand
from slidegate.cohorts.manifest import Checksums
from slidegate.errors import SlidegateError
from slidegate.runtime.files import stamp_of
from slidegate.runtime.progress import SILENT, Progress
from slidegate.study.ignoring import keep_out_of_git
from slidegate.study.schema import Study
from slidegate.study.setup import protect_users_files
from slidegate.study.workspace import Workspace

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    study: Study
    """With its defaults and `--set` overrides."""
    workspace: Workspace
    progress: Progress
    ray: RayOnDemand
    checksums: Checksums
    tags: Mapping[str, str] = field(default_factory=dict)
    """Go on every MLflow run that is made, such as the link to a Kubeflow run."""
    _derived: dict[str, tuple[list[str], Any]] = field(default_factory=dict)

    @property
    def is_preview(self) -> bool:
        """Whether this is a dry run, which must change nothing outside its scratch folder."""
        return self.workspace.original is not None

    def tracked(self) -> Tracked:
        return read_tracked(self.study, self.workspace)

    def derived(self, name: str, files: list[Path], derive: Callable[[], T]) -> T:
        """Call `derive` only if these files have changed since its result was last asked for."""
        stamps = [stamp_of(path) for path in files if path.exists()]
        if name not in self._derived or self._derived[name][0] != stamps:
            self._derived[name] = stamps, derive()
        result: T = self._derived[name][1]
        return result


@contextmanager
def open_context(
    study: Study,
    workspace: Workspace,
    progress: Progress = SILENT,
    *,
    ray: RayOnDemand | None = None,
    tags: Mapping[str, str] | None = None,
) -> Iterator[Context]:
    """Yield a context whose Ray, by default the study's `compute`, ends with the block."""
    ray = ray or RayOnDemand(study.compute.address, study.compute.gpus)
    checksums = Checksums(workspace.checksums, progress)
    try:
        yield Context(study, workspace, progress, ray, checksums, tags or {})
    finally:
        ray.close()


@contextmanager
def claimed(study: Study, workspace: Workspace) -> Iterator[None]:
    """Make sure that the folder is ours to write in, and keep other commands out meanwhile."""
    protect_users_files(study, workspace)
    try:
        lock = FileLock(workspace.state / "lock").acquire(timeout=0)
    except Timeout:
        raise SlidegateError(f"Another command is working in {workspace.folder}.") from None
    with lock:
        keep_out_of_git(study, workspace)
        yield
