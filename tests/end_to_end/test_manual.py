"""The manual's commands, typed as they stand, beside a small study of the names that it uses."""

import shlex
import shutil
import subprocess

import pytest
import yaml

from tests.support.manual import commands
from tests.support.studies import SLIDEGATE, champion_of

# These need a server, or take minutes. The tests named run them.
ELSEWHERE = {
    "my-study": "tests/end_to_end/test_own_parts.py",
    "--wait": "tests/cluster/test_submit.py",
    "compare glioma --cluster": "tests/cluster/test_pipeline.py",
    "promote glioma --cluster": "tests/cluster/test_pipeline.py",
    "s3://": "tests/end_to_end/test_s3_study.py",
    "ui ": "tests/end_to_end/test_sweep.py",
    "demo ": "tests/end_to_end/test_lmp1.py",
    "run lmp1": "tests/end_to_end/test_lmp1.py",
    "fetch lmp1": "tests/unit/downloads/test_archives.py",
}


@pytest.mark.long
def test_the_manuals_commands_run(first_run, study, tmp_path):
    settings = yaml.safe_load((study / "study.yaml").read_text())
    settings["cohorts"]["internal"]["fetch"] = {"source": "urls", "list": "urls.txt"}
    (study / "study.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    (study / "urls.txt").write_text("http://127.0.0.1:1/never-needed.svs\n")
    for name in ("glioma", "STUDY"):
        (tmp_path / name).symlink_to(study)
    (tmp_path / "new-slides").mkdir()
    shutil.copy(next(first_run.slides.glob("external/*")), tmp_path / "new-slides")
    shutil.copytree(next(study.glob("mlartifacts/models/*/artifacts")), tmp_path / "champion")
    nowhere = dict.fromkeys(["kubeflow", "mlflow", "s3"], "http://127.0.0.1:1")
    cluster = nowhere | {"image": "slidegate", "volume": {"path": str(first_run.slides.parents[1])}}
    cluster["s3"] = {"url": cluster["s3"], "prefix": "s3://ours"}
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(cluster))
    (tmp_path / "empty").mkdir()

    ran = 0
    for command in commands():
        if any(part in command for part in ELSEWHERE):
            continue
        run_id = yaml.safe_load((study / "reports/sweep.json").read_text())["run_id"]
        done = subprocess.run(
            [SLIDEGATE, *shlex.split(command.replace("RUN_ID", run_id))],
            cwd=tmp_path / "empty" if command.startswith("init") else tmp_path,
            capture_output=True,
            text=True,
        )
        if command == "rollback STUDY":
            assert (done.returncode, "replaced no other" in done.stderr) == (2, True)
        else:
            assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
        ran += 1
    assert ran >= 15
    assert champion_of(study) == 1
    assert (tmp_path / "results/predictions.html").exists()
