"""The whole pipeline on real servers. Two Ray nodes need a network namespace, so they all do."""

import subprocess
import sys
from pathlib import Path

from slidegate.features.recipes import pin_encoder
from tests.end_to_end.two_nodes import isolated
from tests.support import minio, postgres
from tests.support.programs import program


def test_a_submission_runs_from_end_to_end(tmp_path):
    program("minio", minio.TOOLS)
    program("postgres", postgres.TOOLS)
    pin_encoder("resnet18")  # There is no network inside.
    inside = ["-m", "pytest", Path(__file__).with_name("whole_run.py"), "--durations=5"]
    options = [f"--basetemp={tmp_path / 'inside'}", "-p", "no:cacheprovider", "-v"]
    assert subprocess.call([*isolated(), sys.executable, *inside, *options], timeout=1800) == 0
