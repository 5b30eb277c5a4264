"""The batch script, with bash in Slurm's place and a few lines in Apptainer's."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.kubernetes import ROOT
from tests.support.programs import program, unavailable
from tests.support.studies import (
    SLIDEGATE,
    bag_times,
    champion_of,
    slidegate,
    started,
    wait_until,
    write_study,
)

SCRIPT = ROOT / "infra" / "slurm" / "run.sbatch"
APPTAINER = """#!/bin/sh
test "$1 $2" = "exec --nv" && test -f "$3" && test -z "$PYTHONPATH" || exit 255
shift 3
PYTHONPATH=$IMAGE_PYTHONPATH exec "$@"
"""


@pytest.fixture
def node(tmp_path):
    """How a job with one CPU is started."""
    (tmp_path / "slidegate.sif").touch()
    (tmp_path / "apptainer").write_text(APPTAINER)
    (tmp_path / "apptainer").chmod(0o755)
    job = {
        "PATH": os.pathsep.join([str(tmp_path), str(Path(SLIDEGATE).parent), os.environ["PATH"]]),
        "IMAGE_PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        "PYTHONPATH": "/from/a/module",
        "SLURM_CPUS_PER_TASK": "1",
        "HF_HOME": str(tmp_path / "weights"),
    }
    return {"cwd": tmp_path, "env": os.environ | job, "stderr": subprocess.PIPE, "text": True}


@pytest.mark.parametrize(
    ("words", "complaint"),
    [([], "Usage"), (["missing.sif", "."], "missing.sif"), (["slidegate.sif", "gone"], "gone")],
)
def test_a_wrong_argument_is_named(node, words, complaint):
    done = subprocess.run(["bash", SCRIPT, *words], **node)
    assert done.returncode == 1
    assert complaint in done.stderr


def test_a_job_cut_off_without_a_network_carries_on_when_submitted_again(node, tmp_path):
    isolated = [program("unshare"), "--map-root-user", "--net"]
    if subprocess.call([*isolated, "true"]):
        unavailable("network namespaces are not allowed here")
    study = tmp_path / "my study, $HOME"
    write_study(study, tmp_path / "slides")
    slidegate("fetch", study, "--weights", env={"HF_HOME": node["env"]["HF_HOME"]})
    assert list(tmp_path.glob("weights/hub/models--*"))
    offline = [*isolated, "sh", "-c", f'{program("ip")} link set lo up && exec "$@"', "sh"]
    job = [*offline, "bash", SCRIPT, "slidegate.sif", study.name, "--set", "training.seed=0"]

    with started(job, **node) as first:
        wait_until(lambda: len(bag_times(study)) >= 10, first)
        family = first.children(recursive=True)
        (raylet,) = (process for process in family if process.name() == "raylet")
        assert any(",CPU,1," in word for word in raylet.cmdline())
        first.send_signal(signal.SIGTERM)  # Only the script's own process gets Slurm's warning.
        assert first.wait(120) == 130
        assert psutil.wait_procs(family, timeout=60)[1] == []
    kept = bag_times(study)

    second = subprocess.run(job, timeout=600, **node)
    assert second.returncode == 0, second.stderr
    assert bag_times(study).items() > kept.items()
    assert champion_of(study) == 1
