"""A small synthetic study, and the command line as a user runs it."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import mlflow
import numpy as np
import pandas as pd
import psutil
import pytest
import yaml

from slidegate.api import open_study
from slidegate.demo.cohort import draw_cohort
from slidegate.runtime.privacy import SWITCHES

SLIDEGATE = str(Path(sys.executable).with_name("slidegate"))
SLIDE_SIZE = (640, 512)


def write_study(folder, slides):
    """Draw two cohorts into `slides`, and put their tables and a study into `folder`."""
    folder.mkdir(parents=True)
    cohorts = {}
    for role, patients in (("internal", 40), ("external", 32)):
        draw_cohort(slides, role, patients=patients, size=SLIDE_SIZE)
        shutil.move(slides / f"{role}.csv", folder)
        cohorts[role] = {"role": role, "table": f"{role}.csv", "slides": str(slides / role)}
    settings = {
        "name": "small",
        "labels": {
            "base": "who2021-glioma",
            "tasks": {task: {"blocks": 1} for task in ("idh", "codel", "cdkn", "nmp")},
        },
        "cohorts": cohorts,
        "split": {"test": 0.2, "validation": 0.2},
        "tiles": {"size": 64, "mpp": [1, 2]},
        "encoder": "resnet18",
        "model": {"width": 32},
        "training": {"epochs": 8, "batch_size": 4, "learning_rate": 0.002, "patience": None},
        "gate": [
            {"cohort": "external", "task": "codel", "metric": "auroc", "at_least": 0.55},
            {"cohort": "external", "task": "diagnosis", "metric": "auroc", "at_least": 0.55},
        ],
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command(*words, **overrides):
    """Keywords become `--set`, with `__` for each dot."""
    return [SLIDEGATE, *map(str, words), *(f"--set={text}" for text in _overrides(overrides))]


def opened(study, **overrides):
    """The study in the Python API, which spares a test the start-up of a command."""
    return open_study(study, *_overrides(overrides))


def _overrides(keywords):
    return [f"{key.replace('__', '.')}={value}" for key, value in keywords.items()]


def _as_a_user():
    """Without the switches that this process has set, so that the product must set its own."""
    return {name: value for name, value in os.environ.items() if name not in SWITCHES}


def slidegate(*words, expect=0, under=(), env=None, **overrides):
    done = subprocess.run(
        [*under, *command(*words, **overrides)],
        capture_output=True,
        text=True,
        env=_as_a_user() | (env or {}),
        timeout=600,
    )
    log = Path(words[1], "slidegate.log") if words[1:] else None
    chatter = log.read_text()[-4000:] if log and log.exists() else ""
    assert done.returncode == expect, f"{done.stdout}\n{done.stderr}\n{chatter}"
    assert "Traceback" not in done.stderr
    return Finished(done.returncode, done.stdout, done.stderr)


@contextmanager
def started(arguments, **options):
    """Run in the background. Whatever it has started is ended afterwards."""
    process = psutil.Popen(arguments, start_new_session=True, **options)
    try:
        yield process
    finally:
        kill_tree(process)


def kill_tree(process):
    family = [process, *process.children(recursive=True)] if process.is_running() else []
    for member in family:
        try:
            member.kill()
        except psutil.NoSuchProcess:
            continue
    process.wait()


def wait_until(condition, process, seconds=180, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if process.poll() is not None or time.monotonic() > deadline:
            pytest.fail(f"Waited in vain; the process's exit code is {process.returncode}.")
        time.sleep(pause)
    return found


def registry(study):
    uri = f"sqlite:///{study / 'mlflow.db'}"
    return mlflow.MlflowClient(uri, uri)


def runs_of(study):
    client = registry(study)
    return client.search_runs([client.get_experiment_by_name("small").experiment_id])


def champion_of(study):
    return int(registry(study).get_registered_model("small").aliases["champion"])


def bag_times(study):
    return {path.name: path.stat().st_mtime_ns for path in study.glob("data/features/*/[!.]*.h5")}


def times_of(study, *patterns):
    """When each of these files was last written."""
    files = (path for pattern in patterns for path in study.glob(pattern) if path.is_file())
    return {path.relative_to(study).as_posix(): path.stat().st_mtime_ns for path in files}


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def dvc_status(study):
    """What `dvc status` reports, apart from the stages that always run."""
    tools = {"DVC_SITE_CACHE_DIR": str(study / ".slidegate/dvc")}
    words = [Path(sys.executable).with_name("dvc"), "status", "--json"]
    stages = json.loads(subprocess.check_output(words, cwd=study, env=os.environ | tools))
    return {name: changes for name, changes in stages.items() if changes != ["always changed"]}


def imported_study(study, sizes, **settings):
    """Each patient has two slides of eight tiles, in which the label shows."""
    random, cohorts = np.random.default_rng(0), {}
    for role, size in sizes.items():
        (study / role).mkdir(parents=True)
        table = pd.DataFrame({"slide": [f"{role}-{n}" for n in range(size)]})
        table["patient"] = [f"{role}-patient-{n // 2}" for n in range(size)]
        table["hospital"] = [f"{role} {n // 4 % 20}" for n in range(size)]
        table["lmp1"] = np.arange(size) // 2 % 2
        table.to_csv(study / f"{role}.csv", index=False)
        for name, label in zip(table["slide"], table["lmp1"], strict=True):
            with h5py.File(study / role / f"{name}.h5", "w") as file:
                file["features"] = random.normal(label / 12, size=(8, 64)).astype(np.float32)
        features = {"path": role, "encoder": "random", "tile_um": 112}
        cohorts[role] = {"role": role, "table": f"{role}.csv", "features": features}
    settings |= {"name": "large", "labels": "lmp1", "cohorts": cohorts}
    settings |= {"model": {"name": "abmil", "width": 32}}
    settings["gate"] = [{"cohort": "external", "task": "lmp1", "metric": "auroc", "at_least": 0.6}]
    (study / "study.yaml").write_text(yaml.safe_dump(settings))
