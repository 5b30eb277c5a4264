"""Runs the compiled pipeline in ./job.json as pods would: each task in an empty folder and home."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

from google.protobuf.json_format import ParseDict
from kfp import local
from kfp.local import pipeline_orchestrator, subprocess_task_handler
from kfp.local.orchestrator import task_executor
from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineSpec


def in_a_pod(full_command, env_vars):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as home:
        return subprocess.call(full_command, cwd=folder, env=os.environ | env_vars | {"HOME": home})


if __name__ == "__main__":
    subprocess_task_handler.run_local_subprocess = in_a_pod
    task_executor.time = SimpleNamespace(sleep=lambda _: None)  # Retries come without their pause.
    spec, arguments = json.loads(Path("job.json").read_text())
    here = Path.cwd()
    local.init(local.SubprocessRunner(use_venv=False), f"{here}/outputs", f"{here}/workspace")
    pipeline_orchestrator.run_local_pipeline(ParseDict(spec, PipelineSpec()), arguments)
