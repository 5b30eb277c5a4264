import subprocess

import pytest

from slidegate.runtime.files import write_text
from slidegate.study.ignoring import keep_out_of_git
from slidegate.study.loading import load_study
from slidegate.study.setup import PRESETS
from slidegate.study.workspace import Workspace

OURS = [
    *["data/tables/a/main/cases.csv", ".dvc/cache/files/md5/00/0", "reports/audit/matches.csv"],
    *["trials/0/test.csv", "mlartifacts/0/report.html", "mlflow.db", "slidegate.log"],
    *[".slidegate/s3-cache/a.svs", "backup/files/md5/00/0", ".dvc/tmp/lock"],
    *["tables/ids [2].csv", "scans/a.svs"],
]


@pytest.mark.parametrize(
    ("own", "staged"),
    [(None, [".gitignore", "study.yaml"]), ("*.pyc", [".gitignore", "plot.py", "study.yaml"])],
)
def test_git_stages_nothing_that_slidegate_wrote(tmp_path, own, staged):
    folder = tmp_path / "studies/ours"
    for name in [*OURS, "study.yaml", "plot.py"]:
        write_text(folder / name, "text")
    if own:
        write_text(folder / ".gitignore", own)
    paths = ["cohorts.tcga.table.path='tables/ids [2].csv'", "cohorts.tcga.slides=scans"]
    study = load_study(PRESETS["glioma"], ["remote=backup", *paths])
    keep_out_of_git(study, Workspace(folder))
    written = (folder / ".gitignore").read_text()
    keep_out_of_git(study, Workspace(folder))
    assert (folder / ".gitignore").read_text() == written
    assert written.startswith(own or "#")

    for words in (["init"], ["add", "-A"]):
        subprocess.run(["git", *words], cwd=tmp_path, check=True, capture_output=True)
    assert subprocess.check_output(["git", "ls-files"], cwd=folder, text=True).split() == staged
