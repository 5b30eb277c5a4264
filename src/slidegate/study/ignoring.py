"""Keeps the patient data in a study's folder out of git."""

import re

from slidegate.runtime.files import write_text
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
    *("/.dvc/*", "!/.dvc/config", "/.slidegate/", "/attempts/", "/data/", "/dvc.lock"),
    *("/mlartifacts/", "/mlflow.db", "/reports/", "/slidegate.log", "/split-history/", "/trials/"),
]


def keep_out_of_git(study: Study, workspace: Workspace) -> None:
    """Write a .gitignore or, where the user has one, add the patient data to it."""
    path = workspace.folder / ".gitignore"
    if not path.exists():
        write_text(path, _NEW_FILE)
        return
    present = {line.strip() for line in path.read_bytes().decode(errors="replace").splitlines()}
    wanted = [*_WRITTEN_BY_US, *_named_inside(study, workspace)]
    if _ALL not in present and (missing := [line for line in wanted if line not in present]):
        with path.open("a", encoding="utf-8") as file:
            file.write("\n".join(["", "# Patient data of the Slidegate study.", *missing, ""]))


def _named_inside(study: Study, workspace: Workspace) -> list[str]:
    """The tables, slides and remote that the study names, where they lie in its folder."""
    named = [study.remote or "."]
    for cohort in study.cohorts.values():
        named += [cohort.location, *(table.path for table in cohort.tables.values())]
        named += [cohort.regions.path] if cohort.regions else []
    named += [table.path for table in study.other_tables.values()]
    paths = [workspace.locate(name).resolve() for name in named if not is_s3(name)]
    inside = [p.relative_to(workspace.folder) for p in paths if workspace.folder in p.parents]
    return sorted({"/" + re.sub(r"[][*?\\]", r"\\\g<0>", str(path)) for path in inside})
