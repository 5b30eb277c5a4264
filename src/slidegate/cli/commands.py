"""Each command: open the study, call its steps, print the result."""

import os
import socket
import sys
from pathlib import Path
from typing import Any

import typer

from slidegate.cli import printing
from slidegate.cli.session import Session, reporting_failures, session
from slidegate.errors import InputError
from slidegate.steps import results
from slidegate.study.base import Section
from slidegate.study.loading import load_study
from slidegate.study.setup import create_study
from slidegate.study.workspace import Workspace

Overrides = list[str] | None


def init(folder: Path, preset: str, tables: Path | None, as_json: bool) -> None:
    workspace = Workspace.at(folder)
    with reporting_failures(as_json):
        create_study(workspace, preset, tables)
    _finish(results.NewStudy(study=workspace.study_file), as_json)


def demo(folder: Path, overrides: Overrides, as_json: bool) -> None:
    from slidegate.demo.cohort import draw_demo

    print(
        "The demo's slides are synthetic: its scores say nothing about real tissue.",
        file=sys.stderr,
    )
    workspace = Workspace.at(folder)
    with reporting_failures(as_json):
        draw_demo(workspace)
    run(folder, overrides, as_json)


def run(path: Path, overrides: Overrides, as_json: bool) -> None:
    with session(path, overrides, as_json) as opened:
        _check_workers(opened)
        from slidegate.backends.kubeflow import run_locally
        from slidegate.steps import relay
        from slidegate_pipelines.study import study_pipeline

        with relay.receiving(opened.workspace):
            run_locally(study_pipeline, opened.workspace.folder)
        result = results.RunResult.read(opened.workspace)
    _finish(result, as_json)


def step(
    name: str, path: Path, overrides: Overrides, as_json: bool, *, restored: bool = False
) -> None:
    with session(path, overrides, as_json) as opened:
        if name in {"train", "compare", "gate"}:
            _check_workers(opened)
        from slidegate.steps.order import run_through

        result = run_through(name, opened.workspace, restored=restored)
    _finish(result, as_json)


def fetch(path: Path, overrides: Overrides, as_json: bool, **options: Any) -> None:
    with session(path, overrides, as_json) as opened:
        from slidegate.steps import data, fetch

        data.version_data(opened.workspace)
        result = fetch.fetch(opened.workspace, **options)
    _finish(result, as_json)


def promote(
    path: Path,
    overrides: Overrides,
    as_json: bool,
    *,
    version: int | None,
    run_id: str | None,
    restored: bool,
) -> None:
    with session(path, overrides, as_json) as opened:
        if version is not None and run_id is not None:
            raise InputError("Give --version or --run, not both.")
        from slidegate.steps import promote
        from slidegate.steps.order import run_through

        run_through("split", opened.workspace, restored=restored)
        result = promote.promote(opened.workspace, version=version, run_id=run_id)
    _finish(result, as_json)


def restore(path: Path, overrides: Overrides, as_json: bool, *, run_id: str) -> None:
    with session(path, overrides, as_json) as opened:
        from slidegate.steps import restore

        result = restore.restore(opened.workspace, opened.study, run_id)
    _finish(result, as_json)


def predict(
    path: Path,
    overrides: Overrides,
    as_json: bool,
    *,
    slides: list[Path],
    out: Path,
    **options: Any,
) -> None:
    with session(path, overrides, as_json, writes=False) as opened:
        from slidegate.steps import predict

        result = predict.predict(opened.workspace, opened.study, slides, out, **options)
    _finish(result, as_json)


def ui(path: Path, overrides: Overrides, port: int) -> None:
    workspace = Workspace.at(path)
    with reporting_failures(as_json=False):
        study = load_study(workspace.study_file, overrides or [])
        from slidegate.backends.mlflow import serve_ui, tracking_uri

        uri = tracking_uri(study, workspace)
        if uri.startswith("http"):
            print(f"This study's runs are at {uri}")
            return
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                raise InputError(f"Port {port} is in use. Choose another with --port.")
        print(
            f"MLflow will be at http://127.0.0.1:{port} in a few seconds. Ctrl-C stops it.",
            flush=True,
        )
        serve_ui(uri, port)


def _check_workers(opened: Session) -> None:
    """Before hours of embedding, not after. A cluster is checked once it is joined."""
    from slidegate.backends.ray import require_room

    if opened.study.compute.address is None:
        cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        require_room(opened.study.compute.workers, cpus)


def _finish(result: Section, as_json: bool) -> None:
    if as_json:
        print(result.model_dump_json(indent=1))
    else:
        printing.show(result)
    raise typer.Exit(getattr(result, "exit_code", 0))
