"""Runs a Kubeflow pipeline on this machine."""

import tempfile
import warnings
from contextlib import chdir
from pathlib import Path
from typing import Any

from kfp import local

from slidegate.errors import SlidegateError


class PipelineError(SlidegateError):
    """A component failed. It may have left the reason."""


def run_locally(pipeline: Any, folder: Path) -> None:
    # The runner rewrites "python3" wherever an argument holds it, so no user's path is passed.
    with tempfile.TemporaryDirectory() as scratch, chdir(folder), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*non-Python base image")
        local.init(local.SubprocessRunner(use_venv=False), f"{scratch}/outputs", scratch)
        try:
            pipeline(study=".")
        except RuntimeError as error:
            raise PipelineError("A step of the pipeline was killed. See slidegate.log.") from error
