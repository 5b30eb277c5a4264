"""Crashes, interruptions, reruns and S3."""

import os
import signal
import subprocess
import threading

import boto3
import pandas as pd
import psutil
import pytest

from slidegate.errors import SlidegateError
from slidegate.inference.worker import Worker
from tests.support.lesions import lesion_slide
from tests.support.minio import make_bucket, running_minio
from tests.support.slides import write_dicom
from tests.support.studies import command, slidegate, started

STUDY = """
name: empty
labels: who2021-glioma
cohorts: {internal: {role: internal, table: none.csv, slides: none/}}
"""


def statuses(out):
    return pd.read_csv(out / "predictions.csv", index_col="slide_id")["status"].to_dict()


def test_a_crash_costs_only_its_slide(model, small, tmp_path):
    paths = [small(tmp_path / "a.svs"), tmp_path / "b.svs", small(tmp_path / "c.svs", ill=False)]
    os.mkfifo(paths[1])

    def crash():
        with paths[1].open("wb"):
            process = model._opened._model._worker._process
            process.send_signal(signal.SIGSEGV)
            process.wait()

    threading.Thread(target=crash, daemon=True).start()
    table = model.predict(paths).slides.fillna({"lesion": ""})
    assert list(table["status"]) == ["ok", "unreadable", "ok"]
    assert list(table["lesion"]) == ["present", "", "absent"]
    assert "signal 11" in table["reason"][1]


def test_a_worker_relays_failures_and_ends_with_its_owner():
    worker = Worker()
    process = psutil.Process(worker.call(os.getpid))
    with pytest.raises(FileNotFoundError):
        worker.call(os.stat, "absent")
    assert worker.call(os.getpid) == process.pid
    worker._process.stdin.close()
    assert worker._process.wait(20) == 0


def test_ctrl_c_keeps_finished_slides_and_the_command_carries_on(pyfunc, small, tmp_path):
    (tmp_path / "study.yaml").write_text(STUDY)
    given, out = tmp_path / "given", tmp_path / "out"
    small(given / "a.svs")
    os.mkfifo(given / "b.svs")
    words = ["predict", tmp_path, given, "--out", out, "--model", pyfunc]
    with (
        started(command(*words), stderr=subprocess.DEVNULL) as process,
        (given / "b.svs").open("w"),
    ):
        (child,) = process.children()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert not child.is_running()
    assert statuses(out) == {"a": "ok", "b": "not_reached"}

    written = (out / "heatmaps/a.html").stat().st_mtime_ns
    small(given / "b.svs", ill=False)
    result = slidegate(*words, "--json").json
    assert [own["lesion"] for own in result["classes"].values()] == ["present", "absent"]
    assert (out / "heatmaps/a.html").stat().st_mtime_ns == written
    assert not (out / "earlier").exists()


def test_an_earlier_runs_results_are_set_aside(model, small, tmp_path):
    given, out = tmp_path / "given", tmp_path / "out"
    for name in ("kept", "changed", "spoilt", "gone", "tidied"):
        small(given / f"{name}.svs")
    model.predict(given, out=out)
    small(given / "changed.svs", ill=False)
    (given / "spoilt.svs").write_bytes(b"no slide")
    (given / "gone.svs").unlink()
    (out / "heatmaps/tidied.geojson").unlink()
    table = model.predict(given, out=out).slides.set_index("slide_id")

    assert table["lesion"].dropna().to_dict() == {
        "changed": "absent",
        "kept": "present",
        "tidied": "present",
    }
    for suffix in ("html", "geojson"):
        assert {p.stem for p in out.glob(f"heatmaps/*.{suffix}")} == {"kept", "changed", "tidied"}
    (earlier,) = out.glob("earlier/*")
    assert {p.stem for p in earlier.glob("*/*.html")} == {"changed", "spoilt", "gone", "tidied"}
    assert statuses(earlier)["gone"] == "ok"


def test_a_run_in_which_every_slide_fails_still_writes_its_tables(model, tmp_path):
    (tmp_path / "a.svs").touch()
    tables = model.predict(tmp_path / "a.svs", out=tmp_path)
    assert statuses(tmp_path) == {"a": "unreadable"}
    assert tables.patients[["patient_id", "scored"]].to_numpy().tolist() == [["a", 0]]


def test_slides_stream_from_s3(model, small, tmp_path, monkeypatch):
    small(tmp_path / "up/new/a.svs")
    write_dicom(tmp_path / "up/new/series", lesion_slide(320, 256), 0.5)
    small(tmp_path / "up/b.svs")
    small(tmp_path / "up/b.svs.old.svs")
    with running_minio(tmp_path / "minio") as settings:
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        make_bucket(settings, "slides")
        client = boto3.Session().client("s3")
        for path in (tmp_path / "up").rglob("*.*"):
            client.upload_file(path, "slides", path.relative_to(tmp_path / "up").as_posix())
        tables = model.predict(["s3://slides/new/", "s3://slides/b.svs"], out=tmp_path / "out")
        alone = model.predict("s3://slides/new/series").slides
        assert len(model.predict("s3://slides").slides) == 4
        for url in ("s3://slides/ne", "s3://slides/new/../../b.svs", "s3://absent/a.svs"):
            with pytest.raises(SlidegateError, match="s3://"):
                model.predict(url)
    found = tables.slides.set_index("slide_id")["lesion"].to_dict()
    assert found == {"a": "present", "series": "absent", "b": "present"}
    assert list(alone["slide_id"]) == ["series"]
    assert len(list(tmp_path.glob("out/heatmaps/*.html"))) == 3
