"""Killed halfway, a command loses nothing that was finished."""

import json
import os
import shutil
import signal
from contextlib import suppress

import psutil
import pytest

from slidegate.api import open_study
from slidegate.demo.cohort import draw_cohort
from slidegate.steps.table import all_steps
from tests.support.studies import (
    SLIDE_SIZE,
    bag_times,
    champion_of,
    command,
    dvc_status,
    kill_tree,
    opened,
    runs_of,
    slidegate,
    started,
    times_of,
    wait_until,
)

LONGER = {"training__epochs": 14, "training__seed": 5}


def test_embedding_carries_on_after_kill_9_and_a_new_slide_costs_one(
    first_run, study, ray_address, tmp_path
):
    shutil.rmtree(study / "data/features")
    with started(command("embed", study, compute__address=ray_address)) as process:
        wait_until(lambda: len(bag_times(study)) >= 10, process)
        kill_tree(process)
    kept = bag_times(study)
    unbroken = {
        path.name: path.read_bytes() for path in first_run.study.glob("data/features/*/*.h5")
    }
    assert len(kept) < len(unbroken)

    opened(study).step("embed")
    assert bag_times(study).items() >= kept.items()
    assert {p.name: p.read_bytes() for p in study.glob("data/features/*/[!.]*.h5")} == unbroken

    draw_cohort(tmp_path, "external", patients=34, size=SLIDE_SIZE)
    (tmp_path / "external/SYNTHETIC-EXT-033-A.svs").write_bytes(b"II*\0 truncated")
    shutil.copy(tmp_path / "external.csv", study)
    before = bag_times(study)
    more = {"cohorts__external__slides": tmp_path / "external", "compute__address": ray_address}
    result = opened(study, **more).step("embed").model_dump()
    assert dict(bag_times(study).items() - before.items()).keys() == {"SYNTHETIC-EXT-032-A.h5"}
    assert result["statuses"]["external"]["unreadable"] == 1
    assert "cannot be read" in result["failures"]["SYNTHETIC-EXT-033-A"]


def new_weights(study, first_run):
    old = {path.parent.name for path in first_run.study.glob("trials/*/weights.safetensors")}
    (path,) = (p for p in study.glob("trials/*/weights.safetensors") if p.parent.name not in old)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("workers", "name"),
    [(1, "ray::_call"), pytest.param(2, "RayTrainWorker", marks=pytest.mark.long)],
)
def test_training_survives_a_killed_worker_and_then_ctrl_c(
    first_run, study, ray_address, tmp_path, workers, name
):
    settings = LONGER | {"compute__address": ray_address, "compute__workers": workers}
    unbroken = shutil.copytree(study, tmp_path / "unbroken")
    opened(unbroken, **settings).step("train")

    def checkpoint_time():
        return max(
            (path.stat().st_mtime_ns for path in study.glob("trials/*/checkpoint.pt")), default=0
        )

    with started(command("train", study, **settings)) as process:
        wait_until(checkpoint_time, process)
        worker = next(p for p in psutil.Process().children(recursive=True) if name in title(p))
        worker.kill()
        worker.wait()
        killed_at = checkpoint_time()
        wait_until(lambda: checkpoint_time() > killed_at, process)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
    assert {run.info.status for run in runs_of(study)} == {"FINISHED", "KILLED"}
    assert checkpoint_time(), "It should have been stopped before the end."

    opened(study, **settings).step("train")
    assert new_weights(study, first_run) == new_weights(unbroken, first_run)
    assert {run.info.status for run in runs_of(study)} == {"FINISHED"}


def title(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


def activities(study):
    events = (path.read_text() for path in study.glob(".slidegate/.events-*"))
    return [json.loads(line)["activity"] for text in events for line in text.split("\n")[:-1]]


@pytest.mark.long
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["kill -9", "Ctrl-C"])
def test_a_run_that_is_ended_in_every_step_loses_nothing_and_leaves_no_process(
    first_run, tmp_path, ending
):
    study, kept = tmp_path / "study", {}
    study.mkdir()
    for name in ("study.yaml", "internal.csv", "external.csv"):
        shutil.copy(first_run.study / name, study)
    marked = os.environ | {"RUN_UNDER_TEST": str(study)}
    moments = {step.title: lambda: True for step in all_steps(open_study(study).settings)}
    moments["Embedding slides"] = lambda: len(bag_times(study)) >= 10
    moments["Training"] = lambda: list(study.glob("trials/*/checkpoint.pt"))
    for activity, is_under_way in moments.items():
        for stale in study.glob(".slidegate/.events-*"):
            stale.unlink()
        with started(command("run", study), env=marked) as process:
            wait_until(
                lambda a=activity, now=is_under_way: a in activities(study) and now(),
                process,
                pause=0.002,
            )
            # A terminal interrupts the whole group, and `kill -9` hits the command alone.
            (os.killpg if ending == signal.SIGINT else os.kill)(process.pid, ending)
            assert process.wait(60) in (130, -signal.SIGKILL), activity
            assert psutil.wait_procs(processes_with(str(study)), timeout=5)[1] == [], activity
        finished = times_of(study, "data/features/*/[!.]*.h5", "trials/*/receipt.json")
        assert finished.items() >= kept.items(), activity
        kept = finished

    result = slidegate("run", study, "--json").json
    assert result["gate"]["verdict"] == first_run.result["gate"]["verdict"]
    assert (result["gate"]["version"], champion_of(study)) == (1, 1)
    assert dvc_status(study) == {}


def processes_with(mark):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] * (process.environ().get("RUN_UNDER_TEST") == mark)
    return found
