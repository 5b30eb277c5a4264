"""`submit`, `status` and `cancel`: the real kfp client and MinIO, and a stand-in for the server."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from slidegate.backends.kubeflow.server import Server, compile_to
from slidegate.cluster import pods, submit
from slidegate.cluster.journal import Journal
from slidegate.errors import InputError, SlidegateError
from slidegate.evaluation.verdict import Verdict
from slidegate.steps.release.results import GateResult
from slidegate.steps.table import STEPS, all_steps
from slidegate.study.cluster import load_cluster
from slidegate.study.loading import load_study
from slidegate.study.workspace import Workspace
from slidegate_pipelines.study import study_pipeline
from tests.support.clusters import Lab, secrets_in
from tests.support.http import Reply, json_reply
from tests.support.kfp_server import API, running_kubeflow
from tests.support.minio import free_port, make_bucket, running_minio
from tests.support.studies import command, started, wait_until, write_study


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    write_study(folder / "study", folder / "volume" / "slides")
    return folder


@pytest.fixture(scope="module")
def s3(root):
    with running_minio(root / "minio") as environment:
        yield environment, make_bucket(environment, "slidegate")


@pytest.fixture
def lab(root, s3, tmp_path, monkeypatch):
    with running_kubeflow(tmp_path / "kubeflow") as kubeflow:
        lab = Lab(root, kubeflow, s3[0])
        lab.cluster_file()
        for name, value in (lab.user | lab.s3).items():
            monkeypatch.setenv(name, value)
        yield lab


@pytest.fixture
def study(root, tmp_path):
    return Path(shutil.copytree(root / "study", tmp_path / "my study"))


@pytest.fixture
def place(lab, study):
    cluster = load_cluster(lab.folder / "cluster.yaml")
    return load_study(study / "study.yaml"), Workspace.at(study), cluster


def submitted(lab, place):
    submit.submit(*place, study_pipeline(all_steps(place[0]), place[2]))
    return lab.kubeflow.runs[-1]


def stored(s3):
    return {item["Key"] for item in s3[1].list_objects_v2(Bucket="slidegate").get("Contents", [])}


def test_submit_sends_a_pipeline_that_kfps_protos_accept_and_cancel_ends_it(lab, study):
    printed = lab.slidegate("submit", study, training__seed=7)
    (run,) = lab.kubeflow.runs
    assert f"{lab.kubeflow.url}/#/runs/details/{run.id}" in printed.out
    assert run.sent["service_account"] == "slidegate-pipeline"
    assert lab.kubeflow.experiments[0]["namespace"] == "slidegate"
    (address,) = run.sent["runtime_config"]["parameters"].values()
    assert address.startswith("s3://slidegate/submissions/small/")
    assert not secrets_in([run.sent, printed.out, (study / "slidegate.log").read_text()], lab)

    tasks = run.spec.root.dag.tasks
    assert run.pods.keys() == run.containers.keys()
    for name, container in run.containers.items():
        assert container.image == "registry.invalid/slidegate:test"
        assert container.resources.resource_memory_limit
        assert not container.resources.HasField("accelerator")
        assert run.pods[name].pvc_mount[0].mount_path == str(lab.volume)
        if task := tasks.get(name.removeprefix("exec-")):
            retrying = task.retry_policy.backoff_max_duration.seconds
            assert 0 < run.pods[name].active_deadline_seconds < retrying

    arrived = pods.receive(address, run.id)
    assert load_study(arrived.study_file).training.seed == 7
    table = arrived.locate(load_study(arrived.study_file).cohorts["internal"].table.path)
    assert table.read_bytes() == (study / "internal.csv").read_bytes()

    assert lab.slidegate("cancel", study, "--json").json["run_id"] == run.id
    assert run.state == "CANCELING"


def test_a_dry_run_needs_no_server_and_no_login(lab, study, s3):
    before = stored(s3)
    result = lab.slidegate("submit", study, "--dry-run", "--json", env={"KUBEFLOW_TOKEN": ""}).json
    spec, platform = yaml.safe_load_all(Path(result["pipeline"]).read_text())
    assert "validate-labels" in spec["root"]["dag"]["tasks"]
    assert "slidegate-s3" in str(platform)
    assert (lab.kubeflow.site.requests, stored(s3)) == ([], before)


def test_a_refused_login_is_bad_input_and_no_table_leaves(lab, study, s3):
    before = stored(s3)
    printed = lab.slidegate("submit", study, env={"KUBEFLOW_TOKEN": "expired-token"}, expect=2)
    assert "refused the login" in printed.err
    assert "expired-token" not in printed.err + (study / "slidegate.log").read_text()
    assert stored(s3) == before


def test_an_unreachable_endpoint_is_a_failure(lab, study):
    url = f"http://127.0.0.1:{free_port()}"
    lab.cluster_file(kubeflow=url)
    assert f"Kubeflow at {url} cannot be reached" in lab.slidegate("submit", study, expect=1).err


@pytest.mark.parametrize(
    ("reply", "code", "words"),
    [
        (Reply(b"<html>Log in</html>", headers={"Content-Type": "text/html"}), 2, "a web page"),
        (json_reply({"message": 'Service account "x" is not allowed'}, 400), 2, "ALLOWEDSERVICE"),
        (Reply(b"upstream connect error", 503), 1, "failed: 503"),
    ],
)
def test_other_answers_are_explained(lab, place, reply, code, words):
    lab.kubeflow.site.routes[f"{API}/runs"] = lambda _: reply
    with pytest.raises(SlidegateError, match=words) as caught:
        submitted(lab, place)
    assert caught.value.exit_code == code


def test_a_token_file_and_a_cookie_reach_the_server(lab, tmp_path, monkeypatch):
    (lab.folder / "token").write_text(lab.user["KUBEFLOW_TOKEN"] + "\n")
    by_file = lab.cluster_file(kubeflow={"url": lab.kubeflow.url, "token_file": "token"})
    assert Server(load_cluster(by_file)).newest_run("small") is None
    by_cookie = lab.cluster_file(kubeflow={"url": lab.kubeflow.url, "cookie_variable": "SESSION"})
    with pytest.raises(InputError, match="variable SESSION should hold"):
        Server(load_cluster(by_cookie))
    monkeypatch.setenv("SESSION", "session=abc")
    with pytest.raises(InputError, match="refused the login"):
        Server(load_cluster(by_cookie)).newest_run("small")
    assert lab.kubeflow.site.requests[-1].headers["Cookie"] == "session=abc"


@pytest.mark.parametrize("arguments", [{}, {"study": 1}, {"study": "a", "studdy": "b"}])
def test_arguments_that_do_not_fit_the_compiled_spec_are_refused(arguments, tmp_path):
    with pytest.raises(InputError, match="The pipeline"):
        compile_to(study_pipeline(list(STEPS.values())), arguments, tmp_path / "pipeline.yaml")


def test_a_failed_audit_reaches_the_user_and_the_ui_before_any_ray_job(lab, study):
    rows = pd.read_csv(study / "internal.csv")
    rows.loc[0, next(column for column in rows if "idh" in column.lower())] = "perhaps"
    rows.to_csv(study / "internal.csv", index=False)
    lab.kubeflow.secrets = lab.secrets
    printed = lab.slidegate("submit", study, "--wait", expect=2)
    (run,) = lab.kubeflow.runs
    page = study / "reports/cluster" / run.id / "reports/audit/index.html"
    assert "perhaps" in printed.out
    assert f"All are in {page}" in printed.err
    assert "perhaps" in page.read_text()
    assert "perhaps" in Path(run.artifact("validate-labels", "audit")["uri"]).read_text()
    started_steps = (lab.workspace(run) / "slidegate.log").read_text()
    assert [line.split()[-1] for line in started_steps.splitlines() if line.startswith("--- ")] == [
        "version",
        "validate",
    ]


@pytest.mark.parametrize(
    ("change", "words"),
    [({"slidegate": "9.0"}, "you have 9.0"), ({"novelty": 1}, "unknown key 'novelty'")],
)
def test_an_image_that_cannot_read_the_submission_says_so(lab, place, s3, change, words):
    run = submitted(lab, place)
    address = run.sent["runtime_config"]["parameters"]["study"]
    where = {"Bucket": "slidegate", "Key": f"{address.split('/', 3)[3]}/submission.json"}
    sent = json.load(s3[1].get_object(**where)["Body"])
    s3[1].put_object(**where, Body=json.dumps(sent | change))
    with pytest.raises(InputError):
        pods.receive(address, run.id)
    run.state = "FAILED"
    result = submit.status(*place, None)
    assert (result.exit_code, words in result.error) == (2, True)


def test_a_light_step_that_has_a_slide_left_to_embed_starts_a_ray_of_its_own(lab, place):
    run = submitted(lab, place)
    workspace = pods.receive(run.sent["runtime_config"]["parameters"]["study"], run.id)
    script = """
from slidegate.cluster import pods
from slidegate.study.workspace import Workspace
with pods.reporting(Workspace.at("."), "gate") as context:
    assert context.study.compute.address == "auto"
    print("CPUs:", context.ray.cluster().cpus)
"""
    subprocess.run([sys.executable, "-c", script], cwd=workspace.folder, check=True, timeout=200)
    assert "CPUs:" in submit.status(*place, run.id).log.read_text()


def test_status_tells_a_failed_gate_from_a_failed_run(lab, place, study):
    with pytest.raises(InputError, match="has not been submitted"):
        submit.status(*place, None)
    killed, judged = submitted(lab, place), submitted(lab, place)
    assert submit.status(*place, None).exit_code == 0
    killed.state, judged.state = "FAILED", "SUCCEEDED"
    assert "No pod has reported" in lab.slidegate("status", study, "--run", killed.id, expect=1).err
    assert submit.status(*place, None).exit_code == 1, "success without a verdict is no pass"

    verdict = Verdict(outcome="fail", rules=[], reasons=[], cohorts={})
    gate = GateResult(
        key="k", run_id="r", candidate="c", verdict=verdict, challenged=None, models_scored={}
    )
    Journal(gate=gate).post(judged.sent["runtime_config"]["parameters"]["study"], judged.id)
    assert "Nothing was promoted" in lab.slidegate("status", study, expect=3).out
    with pytest.raises(InputError, match="has ended already"):
        submit.cancel(place[0], place[2], None)
    with pytest.raises(InputError, match="not a submission of 'other'"):
        submit.cancel(place[0].model_copy(update={"name": "other"}), place[2], judged.id)


def test_waiting_outlasts_an_outage_and_a_signal_leaves_the_run_going(lab, place, study):
    run, site = submitted(lab, place), lab.kubeflow.site
    site.faults[f"{API}/runs/{run.id}"] += [lambda reply: reply, lambda _: Reply(status=503)]
    site.requests.clear()
    words = command("status", study, "--wait", "--run", run.id, "--cluster", lab.cluster_file())
    with started(words, stdout=subprocess.PIPE, text=True) as waiting:
        wait_until(lambda: len(site.requests) == 3, waiting)
        waiting.send_signal(signal.SIGTERM)
        assert f"Run {run.id}: pending" in waiting.communicate(timeout=30)[0]
        assert (waiting.returncode, run.state) == (130, "PENDING")
