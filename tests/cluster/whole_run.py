"""Run by test_pipeline.py inside its network namespace.

MLflow with authentication, PostgreSQL, MinIO and two Ray nodes are real. Kubeflow's server is a
stand-in, which runs the pipeline that `submit` sent, each task in an empty folder and home.
"""

import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import mlflow
import pytest
import requests
from huggingface_hub.constants import HF_HUB_CACHE

from tests.end_to_end.two_nodes import JOBS_API, two_nodes
from tests.support.clusters import Lab, secrets_in
from tests.support.kfp_server import node_environment, running_kubeflow
from tests.support.minio import make_bucket
from tests.support.mlflow_server import running_mlflow
from tests.support.studies import started, wait_until, write_study

SETTINGS = """
promotion: manual
ablations: {abmil: {model.name: abmil}}
"""


@dataclass
class RayLab(Lab):
    token: str = ""

    def jobs(self):
        login = {"Authorization": f"Bearer {self.token}"}
        jobs = requests.get(f"{JOBS_API}/api/jobs/", headers=login, timeout=30).json()
        return sorted((j for j in jobs if j["submission_id"]), key=lambda job: job["start_time"])


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
    folder = tmp_path_factory.mktemp("lab")
    with (
        running_mlflow(folder / "servers") as server,
        running_kubeflow(folder / "kubeflow") as kubeflow,
        pytest.MonkeyPatch.context() as patch,
    ):
        make_bucket(server.s3, "slidegate")
        lab = RayLab(folder, kubeflow, server.s3, server.url, server.login)
        logins = server.login | lab.secrets["slidegate-s3"] | {"OMP_NUM_THREADS": "1"}
        with two_nodes(node_environment() | logins, jobs_api=True) as nodes:
            lab.token = nodes["RAY_AUTH_TOKEN"]
            kubeflow.secrets = lab.secrets | {"ray": {"RAY_AUTH_TOKEN": lab.token}}
            lab.cluster_file(ray={"address": JOBS_API, "secret": "ray"})
            for name, value in server.login.items():
                patch.setenv(name, value)
            yield lab


@pytest.fixture(scope="module")
def study(lab):
    write_study(lab.folder / "study", lab.volume / "slides")
    with (lab.folder / "study/study.yaml").open("a") as file:
        file.write(SETTINGS)
    (lab.volume / "slidegate/huggingface").mkdir(parents=True)
    (lab.volume / "slidegate/huggingface/hub").symlink_to(HF_HUB_CACHE)
    return lab.folder / "study"


@pytest.fixture(scope="module")
def first(lab, study):
    return lab.slidegate("submit", study, "--wait", "--json"), lab.kubeflow.runs[0], lab.jobs()


@pytest.fixture(scope="module")
def client(lab):
    return mlflow.MlflowClient(lab.mlflow_url, lab.mlflow_url)


def runs_in(client):
    return client.search_runs([client.get_experiment_by_name("small").experiment_id])


def test_the_heavy_steps_are_jobs_on_both_nodes_and_a_pass_waits_for_a_person(first, client):
    printed, _, jobs = first
    assert (printed.json["state"], printed.json["gate"]["verdict"]["outcome"]) == (
        "SUCCEEDED",
        "pass",
    )
    assert "Embedding slides: 81 new" in printed.err
    steps = [(job["entrypoint"].split()[3], job["status"]) for job in jobs]
    assert steps == [("embed", "SUCCEEDED"), ("train", "SUCCEEDED")]
    trials = [run.info for run in runs_in(client) if "trial" in run.data.tags]
    # A node has one CPU, so two trials at once are on two nodes.
    assert any(
        a.start_time < b.end_time and b.start_time < a.end_time for a, b in combinations(trials, 2)
    )
    assert not client.get_registered_model("small").aliases


def test_kubeflow_and_mlflow_point_at_each_other_and_the_ui_gets_its_artifacts(first, client):
    printed, run, _ = first
    assert {own.data.tags["kubeflow_run"] for own in runs_in(client)} == {printed.json["link"]}

    def shown(task, name):
        return Path(run.artifact(task, name)["uri"]).read_text()

    assert printed.json["mlflow_link"] in shown("train-variants", "mlflow_run")
    assert "Audit of small" in shown("validate-labels", "audit")
    assert "small: comparison" in shown("compare-variants", "report")
    assert shown("gate-candidate", "verdict").startswith("# Verdict: pass")
    logged = client.get_run(printed.json["gate"]["run_id"]).data.metrics
    metrics = run.artifact("compare-variants", "metrics")["metadata"]
    assert metrics["external/idh_auroc"] == pytest.approx(logged["external/external/idh_auroc"])


def test_no_secret_is_in_what_people_can_read(lab, first, client):
    printed, run, jobs = first
    files = [path for path in lab.workspace(run).rglob("*") if path.is_file()]
    seen = [
        [printed.out, printed.err, Path(printed.json["log"]).read_text(), run.sent, run.log, jobs],
        [own.to_dictionary() for own in runs_in(client)],
        [path.read_text(errors="replace") for path in files if path.suffix != ".h5"],
    ]
    assert "Started the Ray job" in run.log
    assert jobs[0]["runtime_env"]["env_vars"]["HF_HOME"]
    assert secrets_in(seen, lab, lab.token) == []


def test_another_folder_compares_and_promotes(lab, study, first, client, tmp_path):
    shutil.copy(study / "study.yaml", tmp_path)
    gate = first[0].json["gate"]
    comparison = lab.slidegate("compare", tmp_path, "--json").json
    assert {row["variant"] for row in comparison["cohorts"]["external"]} == {"full", "abmil"}
    assert Path(comparison["report"]).is_relative_to(tmp_path)
    assert gate["run_id"] in Path(comparison["report"]).read_text()

    promote = ["promote", tmp_path, "--version", gate["version"]]
    lab.slidegate(*promote, env={"MLFLOW_TRACKING_PASSWORD": "not-the-password"}, expect=1)
    assert not client.get_registered_model("small").aliases
    lab.slidegate(*promote)
    assert int(client.get_registered_model("small").aliases["champion"]) == gate["version"]


def test_the_same_study_again_repeats_nothing_and_finds_its_run(lab, study, first, client):
    before = len(runs_in(client))
    again = lab.slidegate("submit", study, "--wait", "--json", promotion="auto")
    assert "Hashing slides" in first[0].err
    assert "Hashing slides" not in again.err
    assert "0 of 2 trials were new" in again.err
    assert again.json["gate"]["version"] == again.json["gate"]["champion"]
    assert len(lab.jobs()) == len(first[2]), "There is nothing to embed, train or score."
    assert again.json["gate"]["run_id"] == first[0].json["gate"]["run_id"]
    assert again.json["gate"]["version"] == first[0].json["gate"]["version"]
    assert len(runs_in(client)) == before
    tags = client.get_run(again.json["gate"]["run_id"]).data.tags
    assert tags["kubeflow_run"] == again.json["link"] != first[0].json["link"]


def job_from_a_pod(lab, entrypoint, token):
    script = (
        "from slidegate.backends.ray.jobs import run_job\n"
        "from slidegate.runtime.interrupts import interrupt_on_sigterm\n"
        f"interrupt_on_sigterm(); run_job({JOBS_API!r}, {entrypoint!r}, {{}}, 300)"
    )
    environment = node_environment() | {"HOME": str(lab.folder), "RAY_AUTH_TOKEN": token}
    return started([sys.executable, "-c", script], env=environment, stderr=subprocess.PIPE)


def test_a_cancelled_pod_stops_its_job(lab):
    with job_from_a_pod(lab, ["sleep", "300"], lab.token) as pod:
        wait_until(lambda: "RUNNING" in [job["status"] for job in lab.jobs()], pod)
        pod.send_signal(signal.SIGTERM)
        pod.wait(30)
    deadline = time.monotonic() + 30
    while lab.jobs()[-1]["status"] != "STOPPED":
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_a_failed_job_and_a_wrong_token_give_their_cause(lab):
    with job_from_a_pod(lab, ["ls", "/no such folder"], lab.token) as pod:
        last = pod.communicate(timeout=120)[1].decode().splitlines()[-1]
        assert "failed." in last
        assert "/no such folder" in last
    with job_from_a_pod(lab, ["true"], "not-the-token") as pod:
        assert "refused the login" in pod.communicate(timeout=120)[1].decode().splitlines()[-1]
