"""The paths of a study folder."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from slidegate.runtime.files import file_digest, key_of
from slidegate.study.cohort import Table


@dataclass(frozen=True)
class Workspace:
    folder: Path
    original: Path | None = None
    """For a scratch folder in which a run is previewed: the folder of the real study."""

    @classmethod
    def at(cls, location: Path | str) -> Self:
        """Open a study by its folder or its study.yaml."""
        path = Path(location).expanduser().absolute()
        return cls((path.parent if path.name == "study.yaml" else path).resolve())

    def locate(self, path: str) -> Path:
        """Resolve a path that the study file gives."""
        return (self.original or self.folder) / Path(path).expanduser()

    def data_version(self) -> str:
        files = [self.labels, self.manifest, self.splits, *filter(Path.exists, [self.outline_list])]
        return key_of(*map(file_digest, files))

    def other_table(self, key: str, table: Table) -> Path:
        """The copy of a table that belongs to no cohort. No cohort's name starts like this."""
        return self.tables / f"_{key}" / PurePosixPath(table.path).name

    def table_copy(self, cohort: str, part: str, table: Table) -> Path:
        return self.tables / cohort / part / PurePosixPath(table.path).name

    def outputs(self) -> list[Path]:
        """What the steps replace when they run."""
        tables = [self.listing, self.manifest, self.labels, self.attributes, self.splits]
        names = ("audit", "slides", "tissue", "comparison", "gate", "evaluation")
        reports = [self.reports / name for name in names]
        return [
            *tables,
            self.tables,
            self.params,
            self.stage_keys,
            self.restored,
            self.latest_sweep,
            self.audit,
            self.feature_index,
            *reports,
        ]

    @property
    def real(self) -> "Workspace":
        """The study's own folder, also from a preview."""
        return Workspace(self.original or self.folder)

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
    def stage_keys(self) -> Path:
        """Tells DVC when a stage's settings or code have changed."""
        return self.data / "keys.json"

    @property
    def restored(self) -> Path:
        """A copy of the data version that `restore` last brought back."""
        return self.data / "restored"

    @property
    def tables(self) -> Path:
        """Copies of the tables that the study names."""
        return self.data / "tables"

    @property
    def outline_list(self) -> Path:
        """Each slide's file of outlines, with its checksum. The copies lie beside this list."""
        return self.tables / "_outlines" / "list.csv"

    @property
    def split_memory(self) -> Path:
        """The part that each patient was first given. It cannot be made again."""
        return self.folder / "split-history"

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
    def attempts(self) -> Path:
        """A record of every attempt at the gate. It cannot be made again."""
        return self.folder / "attempts"

    @property
    def latest_sweep(self) -> Path:
        return self.reports / "sweep.json"

    @property
    def submission(self) -> Path:
        """Only in the workspace of a run on a cluster."""
        return self.state / "submission.json"

    @property
    def receipts(self) -> Path:
        """For each step, what its outputs were made from."""
        return self.state / "receipts"

    @property
    def frozen_scores(self) -> Path:
        """The scores of registered models, such as the champion's on the external cohorts."""
        return self.state / "scores"

    @property
    def checksums(self) -> Path:
        return self.state / "checksums.sqlite"

    @property
    def dvc_lock(self) -> Path:
        return self.folder / "dvc.lock"

    @property
    def dvc_cache(self) -> Path:
        return self.folder / ".dvc" / "cache"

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
