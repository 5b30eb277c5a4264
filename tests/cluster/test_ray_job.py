"""A RayJob's life on a real API server. The caller has the pipeline's service account."""

import os
import pickle
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from slidegate.backends.kuberay.jobs import Pod, RayJob
from slidegate.backends.kuberay.spec import manifest
from slidegate.runtime.privacy import SWITCHES
from tests.support.kuberay import JOBS, NAMESPACE, PODS, Operator, serving_logs
from tests.support.kubernetes import build, running_kubernetes
from tests.support.studies import started, wait_until

JOB = RayJob(
    name_prefix="embed",
    namespace=NAMESPACE,
    image="slidegate:0.1.0",
    entrypoint=["slidegate", "embed", "/studies/a b"],
    environment={"HF_HOME": "/studies/weights"},
    secrets=["slidegate-mlflow", "slidegate-s3"],
    volume_claim="slidegate-studies",
    mount_path="/studies",
    workers=2,
    cpus=8,
    memory="32Gi",
    gpus=1,
    image_pull_secrets=["registry"],
    deadline_seconds=3600,
    owner=Pod(name="step", uid="none"),
)
CALLER = """
import pickle, sys
from slidegate.backends.kuberay import jobs as kuberay
from slidegate.errors import SlidegateError

job, constants = pickle.load(sys.stdin.buffer)
vars(kuberay).update(constants)
try:
    kuberay.run_ray_job(job)
except SlidegateError as error:
    sys.exit(f"Error: {error}")
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    with running_kubernetes(tmp_path_factory.mktemp("kubernetes")) as server:
        server.apply([yaml.safe_load(Path(__file__).with_name("rayjob_crd.yaml").read_text())])
        server.add_namespace(NAMESPACE)
        server.apply(build("production"))
        server.start_controllers()
        yield server


@pytest.fixture(scope="module")
def logs(kubernetes):
    with serving_logs(kubernetes) as lines:
        yield lines


@pytest.fixture(scope="module")
def pipeline_login(kubernetes):
    return kubernetes.login(NAMESPACE, "slidegate-pipeline")


@dataclass
class Step:
    job: RayJob
    process: subprocess.Popen
    output: Path
    operator: Operator

    def wait_for(self, text):
        wait_until(lambda: text in self.output.read_text(), self.process, 60)

    def finish(self, code):
        assert self.process.wait(60) == code, self.output.read_text()
        assert "Traceback" not in self.output.read_text()
        return self.output.read_text()


@pytest.fixture
def step(kubernetes, logs, pipeline_login, tmp_path):
    """Starts a caller, as a step's pod would."""

    def start(login=pipeline_login, constants=None, **changes):
        spec = manifest(JOB, 1)["spec"]["submitterPodTemplate"]["spec"]
        pod = kubernetes.request("POST", PODS, {"metadata": {"generateName": "s-"}, "spec": spec})
        owner = Pod(name=pod["metadata"]["name"], uid=pod["metadata"]["uid"])
        job = replace(JOB, owner=owner, labels={"run": tmp_path.name}, **changes)
        output = tmp_path / f"{owner.name}.log"
        process = stack.enter_context(
            started(
                [sys.executable, "-c", CALLER],
                stdin=subprocess.PIPE,
                stdout=stack.enter_context(output.open("w")),
                stderr=subprocess.STDOUT,
                env=os.environ | {"KUBECONFIG": str(login)},
            )
        )
        with process.stdin:
            pickle.dump((job, {"POLL_SECONDS": 0.1} | (constants or {})), process.stdin)
        return Step(job, process, output, Operator(kubernetes, logs, job.name))

    with ExitStack() as stack:
        yield start


@pytest.fixture
def running(step):
    caller = step()
    caller.wait_for("Started")
    caller.operator.start()
    return caller


@pytest.fixture
def until_gone(kubernetes):
    return lambda caller: wait_until(caller.operator.has_gone, kubernetes.api_server, 90)


def test_a_job_that_succeeds_shows_each_line_once_and_is_removed(running, until_gone):
    running.operator.log('{"tiles": 12}')
    running.wait_for("tiles")
    for line in ("again", "again", "µm, and the last line"):
        running.operator.log(line)
    running.operator.report(jobDeploymentStatus="Complete", jobStatus="SUCCEEDED")
    lines = running.finish(0).splitlines()
    assert lines[1:] == ['{"tiles": 12}', "again", "again", "µm, and the last line"]
    until_gone(running)


def test_its_pods_are_confined_and_only_workers_take_gpus(step):
    caller = step()
    caller.wait_for("Started")
    spec = caller.operator.job()["spec"]
    assert spec["rayClusterSpec"]["authOptions"] == {"mode": "token"}
    assert spec["shutdownAfterJobFinishes"]
    assert 0 < spec["ttlSecondsAfterFinished"] <= 60
    # The namespace admits only pods that meet the restricted level.
    for role, pod in caller.operator.start().items():
        (container,) = pod["spec"]["containers"]
        mounts = {mount["mountPath"] for mount in container.get("volumeMounts", [])}
        assert mounts == (set() if role == "submitter" else {"/studies", "/dev/shm"}), "No token."
        assert ("envFrom" in container) == (role != "submitter")
        assert ("nvidia.com/gpu" in container["resources"]["limits"]) == (role == "worker")
        variables = {item["name"]: item.get("value", "") for item in container["env"]}
        assert variables.items() >= SWITCHES.items()


@pytest.mark.parametrize(
    ("deployment", "job", "reason", "message"),
    [
        ("Failed", "FAILED", "AppFailed", "Exit code 1:\nCUDA out of memory"),
        ("Failed", "RUNNING", "DeadlineExceeded", "It has passed the activeDeadlineSeconds."),
        ("ValidationFailed", None, "ValidationFailed", "The spec is invalid."),
        ("Complete", "STOPPED", None, "Job was intentionally stopped."),
    ],
)
def test_a_job_that_fails_gives_the_cause_and_is_removed(
    running, until_gone, deployment, job, reason, message
):
    running.operator.report(
        jobDeploymentStatus=deployment, jobStatus=job, reason=reason, message=message
    )
    assert f"failed ({reason or job}).\n{message}" in running.finish(1)
    until_gone(running)


def test_the_deadline_holds_without_the_operator(step, until_gone):
    caller = step(deadline_seconds=1)
    assert "passed its deadline of 1 s" in caller.finish(1)
    until_gone(caller)


def test_pods_that_cannot_start_are_explained_at_once_and_not_awaited_for_ever(step, until_gone):
    caller = step(start_seconds=5)
    caller.wait_for("Started")
    caller.operator.report(jobDeploymentStatus="Initializing")
    full = {"reason": "Unschedulable", "message": "Insufficient nvidia.com/gpu"}
    caller.operator.add_pod(
        "worker", conditions=[{"type": "PodScheduled", "status": "False"} | full]
    )
    state = {"waiting": {"reason": "ImagePullBackOff"}}
    caller.operator.add_pod("head", containerStatuses=[{"name": "head", "state": state}])
    while_waiting, error = caller.finish(1).split("Error:")
    assert "did not start in 5 s" in error
    for text in (while_waiting, error):
        assert text.count("Insufficient nvidia.com/gpu") == text.count("ImagePullBackOff") == 1
    until_gone(caller)


def test_a_cluster_whose_operator_ignores_the_job_is_named(step):
    assert "operator has not taken it up" in step(start_seconds=0).finish(1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_cancelling_removes_the_job(running, until_gone, number):
    running.process.send_signal(number)
    running.finish(130)
    until_gone(running)


def test_deleting_the_job_fails_the_step(running, kubernetes):
    kubernetes.request("DELETE", f"{JOBS}/{running.job.name}")
    assert "was deleted before it finished" in running.finish(1)


def test_the_job_goes_with_its_deleted_pod(running, kubernetes, until_gone):
    running.process.kill()
    running.finish(-signal.SIGKILL)
    assert running.operator.job()
    kubernetes.request("DELETE", f"{PODS}/{running.job.owner.name}")
    until_gone(running)


def test_the_operators_deadline_is_near_and_moves_on_while_the_caller_lives(step):
    caller = step(constants={"LEASE_SECONDS": 30}, deadline_seconds=34)
    caller.wait_for("Started")
    seen = set()

    def has_reached_the_limit():
        seen.add(caller.operator.job()["spec"]["activeDeadlineSeconds"])
        return 34 in seen

    wait_until(has_reached_the_limit, caller.process, 30)
    assert min(seen) < max(seen) == 34


def test_a_retry_replaces_the_job_of_a_killed_attempt(running, step, kubernetes):
    running.process.kill()
    retry = step()
    retry.wait_for("Started")
    (owner,) = retry.operator.job()["metadata"]["ownerReferences"]
    assert (retry.job.name, owner["name"]) == (running.job.name, retry.job.owner.name)
    assert kubernetes.request("GET", f"{PODS}/{running.job.name}-worker") is None
    assert replace(retry.job, entrypoint=["other", "work"]).name != retry.job.name


def test_an_account_without_the_role_is_told_so(step, kubernetes):
    output = step(login=kubernetes.login(NAMESPACE, "default")).finish(1)
    assert 'cannot create resource "rayjobs"' in output
    assert "is left" not in output


def test_a_short_outage_of_the_api_server_is_survived_and_a_long_one_reported(
    running, step, kubernetes, until_gone
):
    short = {"OUTAGE_SECONDS": 0.5, "_REMOVAL_SECONDS": 0.5}
    impatient = step(name_prefix="other", constants=short)
    impatient.wait_for("Started")
    kubernetes.api_server.kill()
    try:
        output = impatient.finish(1)
    finally:
        kubernetes.start_api_server()
    assert "does not answer" in output
    assert "is left to end at its deadline" in output
    running.operator.log("after the outage")
    running.wait_for("after the outage")
    running.operator.report(jobDeploymentStatus="Complete", jobStatus="SUCCEEDED")
    running.finish(0)
    until_gone(running)


def expanded(text):
    """As Kubernetes does to a container's arguments and variables."""
    return re.sub(r"\$\$|\$\(\w+\)", lambda found: "$" if found[0] == "$$" else "SECRET", text)


@given(st.lists(st.text("a $()'\"`;\\\n*#~µ"), min_size=1))
@example(["$(RAY_AUTH_TOKEN)", "$$", "$HOME", "a'; false"])
def test_words_and_variables_stay_text(words):
    job = replace(JOB, entrypoint=["printf", r"%s\0", *words], environment={"A": words[0]})
    spec = manifest(job, 1)["spec"]
    printed = subprocess.check_output(["bash", "-c", expanded(spec["entrypoint"])])
    assert printed.decode().split("\0")[:-1] == words
    (head,) = spec["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"]
    assert expanded(head["env"][0]["value"]) == words[0]
