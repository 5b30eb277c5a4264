"""The paths of a study folder."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from slidegate.runtime.files import file_digest, key_of
from slidegate.study.cohort import Table
from slidegate.study.schema import Study


@dataclass(frozen=True)
class Workspace:
    folder: Path

    @classmethod
    def at(cls, location: Path | str) -> Self:
        """Open a study by its folder or its study.yaml."""
        path = Path(location).expanduser().absolute()
        return cls((path.parent if path.name == "study.yaml" else path).resolve())

    def locate(self, path: str) -> Path:
        """Resolve a path that the study file gives."""
        return self.folder / Path(path).expanduser()

    def resolved_study(self) -> Study:
        """The study with its defaults and overrides, as the last `resolve` stage wrote it."""
        return Study.model_validate_json(self.params.read_bytes())

    def data_version(self) -> str:
        return key_of(*(file_digest(path) for path in (self.labels, self.manifest, self.splits)))

    def table_copy(self, cohort: str, part: str, table: Table) -> Path:
        return self.data / "tables" / cohort / part / PurePosixPath(table.path).name

    def outputs(self) -> list[Path]:
        """What the steps replace when they run."""
        tables = [self.listing, self.manifest, self.labels, self.attributes, self.splits]
        names = ("audit", "slides", "tissue", "comparison", "gate", "evaluation")
        reports = [self.reports / name for name in names]
        return [
            *tables,
            self.data / "tables",
            self.params,
            self.code_version,
            self.audit,
            self.feature_index,
            *reports,
        ]

    @property
    def study_file(self) -> Path:
        return self.folder / "study.yaml"

    @property
    def data(self) -> Path:
        return self.folder / "data"

    @property
    def params(self) -> Path:
        return self.data / "params.json"

    @property
    def code_version(self) -> Path:
        return self.data / "code.json"

    @property
    def listing(self) -> Path:
        return self.data / "files.csv"

    @property
    def manifest(self) -> Path:
        return self.data / "manifest.csv"

    @property
    def labels(self) -> Path:
        return self.data / "labels.csv"

    @property
    def attributes(self) -> Path:
        return self.data / "attributes.csv"

    @property
    def audit(self) -> Path:
        return self.data / "audit.json"

    @property
    def splits(self) -> Path:
        return self.data / "splits.csv"

    @property
    def features(self) -> Path:
        return self.data / "features"

    @property
    def feature_index(self) -> Path:
        return self.data / "features.csv"

    @property
    def trials(self) -> Path:
        return self.folder / "trials"

    @property
    def latest_sweep(self) -> Path:
        """Linked trials are shared with other folders, each of which has a sweep of its own."""
        return (self.folder if self.trials.is_symlink() else self.trials) / "latest.json"

    @property
    def submission(self) -> Path:
        """Only in the workspace of a run on a cluster, as is `kubeflow_link`."""
        return self.state / "submission.json"

    @property
    def kubeflow_link(self) -> Path:
        return self.state / "kubeflow-link.txt"

    def cluster_reports(self, run_id: str) -> Path:
        """What was fetched of a run on a cluster."""
        return self.reports / "cluster" / run_id

    @property
    def reports(self) -> Path:
        return self.folder / "reports"

    @property
    def log(self) -> Path:
        return self.folder / "slidegate.log"

    @property
    def state(self) -> Path:
        """Caches and locks, safe to delete between runs."""
        return self.folder / ".slidegate"
