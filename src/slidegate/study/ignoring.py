"""Keeps the patient data in a study's folder out of git."""

from slidegate.files import write_text
from slidegate.study.cohort import is_s3
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_ALL = "/*"
_NEW_FILE = f"""\
# All else is patient data, or can be made again.
{_ALL}
!/.gitignore
!/study.yaml
"""
_WRITTEN_BY_US = [
    *("/.dvc/cache/", "/.slidegate/", "/data/", "/dvc.lock", "/mlartifacts/"),
    *("/mlflow.db", "/reports/", "/slidegate.log", "/trials/"),
]


def keep_out_of_git(study: Study, workspace: Workspace) -> None:
    """Write a .gitignore or, where the user has one, add to it what Slidegate writes."""
    path = workspace.folder / ".gitignore"
    if not path.exists():
        write_text(path, _NEW_FILE)
        return
    present = {line.strip() for line in path.read_bytes().decode(errors="replace").splitlines()}
    wanted = [*_WRITTEN_BY_US, *_remote_inside(study, workspace)]
    if _ALL not in present and (missing := [line for line in wanted if line not in present]):
        with path.open("a", encoding="utf-8") as file:
            file.write("\n".join(["", "# Slidegate writes patient data here.", *missing, ""]))


def _remote_inside(study: Study, workspace: Workspace) -> list[str]:
    if not study.remote or is_s3(study.remote):
        return []
    remote, folder = workspace.locate(study.remote).resolve(), workspace.folder.resolve()
    return [f"/{remote.relative_to(folder)}/"] if folder in remote.parents else []
