"""What `submit` sends to a cluster: the resolved study, with its paths as the pods see them."""

import json
import os
import time
import uuid
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from slidegate.backends import s3
from slidegate.backends.ray.cluster import require_room
from slidegate.cohorts.tables import require_table
from slidegate.errors import InputError
from slidegate.runtime.files import code_version
from slidegate.steps.stored import Stored
from slidegate.study.base import problems_of
from slidegate.study.cluster import Cluster, Kubeflow
from slidegate.study.cohort import Table, is_s3
from slidegate.study.overrides import with_value
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_FILE = "submission.json"


class Submission(Stored):
    slidegate: str
    """The release and the code that sent it."""
    address: str
    """Its own folder on S3."""
    cluster: Cluster
    study: Study
    tables: list[str]
    """Sent along, and named by the study. Relative to the address."""

    @classmethod
    def path(cls, workspace: Workspace) -> Path:
        return workspace.submission

    @classmethod
    def fetch(cls, address: str) -> Self:
        sent, ours = s3.read_object(f"{address}/{_FILE}"), release()
        remedy = "Build the image from the code that you submit with."
        if (sender := json.loads(sent).get("slidegate")) != ours:
            raise InputError(f"The image has Slidegate {ours}, and you have {sender}. {remedy}")
        try:
            return cls.model_validate_json(sent)
        except ValidationError as error:
            heading = f"The image's Slidegate cannot read the submission. {remedy}"
            raise InputError("\n".join([heading, *problems_of(error)])) from None

    def send(self, tables: dict[str, Path]) -> None:
        for name, path in tables.items():
            s3.write_object(f"{self.address}/{name}", path.read_bytes())
        s3.write_object(f"{self.address}/{_FILE}", self.model_dump_json().encode())


def prepare(
    study: Study, workspace: Workspace, cluster: Cluster
) -> tuple[Submission, dict[str, Path]]:
    """Check all that can be checked from here. Also returns the tables to send, by name."""
    _require_room(study, cluster)
    study.require_code(workspace.folder)
    if "encoder.weights" in study.search:
        raise InputError("A search over `encoder.weights` cannot be submitted. Use ablations.")
    changes: dict[str, Any] = {
        "mlflow": cluster.mlflow.in_cluster,
        "remote": f"{cluster.s3.prefix}/dvc",
        "compute.address": "auto",
    }
    for key, given in _large_paths(study).items():
        changes[key] = given if is_s3(given) else _on_volume(key, workspace.locate(given), cluster)
    tables = {}
    for key, table in _tables(study).items():
        path = workspace.locate(table.path)
        if is_s3(table.path):
            continue
        if not path.exists() and _is_on_volume(path, cluster):
            changes[key] = str(path)
            continue
        changes[key] = f"tables/{key}/{path.name}"
        if path.exists() or not table.url:  # Otherwise a pod downloads it.
            require_table(path)
            tables[changes[key]] = path

    settings = study.model_dump(mode="json")
    for key, value in changes.items():
        if key.startswith("ablations."):  # An ablation's own keys hold dots.
            _, name, setting = key.split(".", 2)
            settings["ablations"][name][setting] = value
        else:
            settings = with_value(settings, key, value)
    name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}"
    return Submission(
        slidegate=release(),
        address=f"{cluster.s3.prefix}/submissions/{study.name}/{name}",
        cluster=cluster.model_copy(update={"kubeflow": Kubeflow(url=cluster.kubeflow.url)}),
        study=Study.model_validate(settings),
        tables=list(tables),
    ), tables


def release() -> str:
    """With the code's hash: an edited checkout has the number of the image that it outgrew."""
    return f"{version('slidegate')}+{code_version()[:8]}"


def _require_room(study: Study, cluster: Cluster) -> None:
    ray = cluster.ray
    if ray.address:  # A standing cluster is checked once it is joined.
        return
    gpus, wanted = ray.workers * ray.gpus, study.compute.gpus
    if wanted is not None and wanted > gpus:
        raise InputError(f"compute.gpus is {wanted}, but the cluster file's `ray` has {gpus}.")
    require_room(study.compute.workers, ray.workers * ray.cpus, gpus if wanted is None else wanted)


def _large_paths(study: Study) -> dict[str, str]:
    """What is too large to send, by its key in the study."""
    paths = {"encoder.weights": study.encoder.weights, "remote": study.remote}
    for name, cohort in study.cohorts.items():
        paths[f"cohorts.{name}.slides"] = cohort.slides
        if cohort.regions:
            paths[f"cohorts.{name}.regions.path"] = cohort.regions.path
        if cohort.features:
            paths[f"cohorts.{name}.features.path"] = cohort.features.path
            paths[f"cohorts.{name}.features.context"] = cohort.features.context
    if tissue := study.tissue:
        paths |= {
            f"tissue.patches.{n}.path": source.path for n, source in enumerate(tissue.patches)
        }
        paths["tissue.backbone.weights"] = tissue.backbone.weights
        paths["tissue.model"] = None if ":/" in (tissue.model or "") else tissue.model
    for name, overrides in study.ablations.items():
        paths[f"ablations.{name}.encoder.weights"] = overrides.get("encoder.weights")
    return {key: path for key, path in paths.items() if path}


def _tables(study: Study) -> dict[str, Table]:
    tables = {f"{key}.path": table for key, table in study.other_tables.items()}
    for name, cohort in study.cohorts.items():
        tables[f"cohorts.{name}.table.path"] = cohort.table
        for number, join in enumerate(cohort.join):
            tables[f"cohorts.{name}.join.{number}.table.path"] = join.table
        if cohort.match and cohort.match.table:
            tables[f"cohorts.{name}.match.table.path"] = cohort.match.table
    return tables


def _is_on_volume(path: Path, cluster: Cluster) -> bool:
    return Path(os.path.normpath(path)).is_relative_to(cluster.volume.path)


def _on_volume(key: str, path: Path, cluster: Cluster) -> str:
    plain = os.path.normpath(path)
    if not _is_on_volume(path, cluster):
        s3_too = " or to S3" * (key == "remote" or key.endswith(".slides"))
        raise InputError(
            f"{key} is {plain}, which the cluster cannot see. Copy it to the volume (under "
            f"{cluster.volume.path}){s3_too}, and give that path, as with --set {key}=PATH."
        )
    if cluster.home.is_relative_to(plain):
        raise InputError(f"{key} is {plain}, which holds Slidegate's own files. Use a subfolder.")
    return plain
