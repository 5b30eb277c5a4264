"""A stand-in for Kubeflow Pipelines' API server, which cannot run without Kubernetes nodes.

It parses what it is sent into KFP's own types, strictly, and can run it as processes.
"""

import json
import os
import signal
import sys
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.json_format import ParseDict
from kfp.kubernetes.kubernetes_executor_config_pb2 import KubernetesExecutorConfig
from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineDeploymentConfig, PipelineSpec, PlatformSpec
from kfp_server_api import V2beta1Run

from tests.support.http import json_reply, running_site
from tests.support.studies import started

API = "/apis/v2beta1"
TOKEN = "dummy-kubeflow-token"
RUNNER = Path(__file__).with_name("kfp_runner.py")


def node_environment():
    """What an image gives its processes: the programs, and the packages under test."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    kept = {name: os.environ[name] for name in ["PYTHONPATH"] if name in os.environ}
    return kept | {"PATH": path, "AWS_EC2_METADATA_DISABLED": "true"}


@dataclass
class Run:
    id: str
    sent: dict
    spec: PipelineSpec
    containers: dict
    pods: dict
    """Like `containers`, by the executor's name."""
    folder: Path
    state: str = "PENDING"
    process: object = None

    def describe(self, _=None):
        if self.process:
            self.state = {None: "RUNNING", 0: "SUCCEEDED"}.get(self.process.poll(), "FAILED")
        return json_reply(self.sent | {"run_id": self.id, "state": self.state})

    def terminate(self, _):
        self.state = "CANCELING"
        if self.process:
            os.killpg(self.process.pid, signal.SIGTERM)
        return json_reply({})

    def artifact(self, task, name):
        """As Kubeflow keeps them: only those of a task that ended well."""
        (outputs,) = self.folder.glob(f"outputs/*/{task}/executor_output.json")
        return json.loads(outputs.read_text())["artifacts"][name]["artifacts"][0]

    @property
    def log(self):
        return (self.folder / "pods.log").read_text()


class Kubeflow:
    def __init__(self, site, folder, stack):
        self.site, self.url, self._folder, self._stack = site, site.url, folder, stack
        self.experiments, self.runs = [], []
        self.secrets = None
        """Kubernetes secrets by name. Runs are executed once this is set."""
        self._route("experiments", self._experiments)
        self._route("runs", self._runs)

    def _route(self, path, reply):
        def guarded(request):
            if request.headers.get("authorization") != f"Bearer {TOKEN}":
                return json_reply({"code": 16, "message": "Unauthenticated"}, 401)
            return reply(request)

        self.site.routes[f"{API}/{path}"] = guarded

    def _experiments(self, request):
        if request.json:
            self.experiments.append(request.json | {"experiment_id": str(uuid.uuid4())})
            return json_reply(self.experiments[-1])
        name = json.loads(request.query["filter"])["predicates"][0]["stringValue"]
        return json_reply(
            {"experiments": [e for e in self.experiments if e["display_name"] == name]}
        )

    def _runs(self, request):
        if request.json:
            return self._create(request.json).describe()
        own = [r for r in self.runs if r.sent["experiment_id"] == request.query["experiment_id"]]
        ordered = own[::-1] if request.query.get("sort_by") == "created_at desc" else own
        return json_reply({"runs": [{"run_id": run.id} for run in ordered]})

    def _create(self, sent):
        assert sent.keys() <= set(V2beta1Run.attribute_map.values())
        spec = ParseDict(sent["pipeline_spec"]["pipeline_spec"], PipelineSpec())
        ParseDict(sent["pipeline_spec"]["platform_spec"], PlatformSpec())
        # The protos hold these two parts as free-form structures.
        deployment = sent["pipeline_spec"]["pipeline_spec"]["deploymentSpec"]
        executors = ParseDict(deployment, PipelineDeploymentConfig()).executors
        platform = sent["pipeline_spec"]["platform_spec"]["platforms"]["kubernetes"]
        pods = {
            name: ParseDict(pod, KubernetesExecutorConfig())
            for name, pod in platform["deploymentSpec"]["executors"].items()
        }
        containers = {name: executor.container for name, executor in executors.items()}
        run_id = str(uuid.uuid4())
        run = Run(run_id, sent, spec, containers, pods, self._folder / run_id)
        self.runs.append(run)
        self._route(f"runs/{run_id}", run.describe)
        self._route(f"runs/{run_id}:terminate", run.terminate)
        if self.secrets is not None:
            self._execute(run)
        return run

    def _execute(self, run):
        text = json.dumps(run.sent["pipeline_spec"]["pipeline_spec"])
        spec = json.loads(text.replace("{{$.pipeline_job_uuid}}", run.id))
        for name, executor in spec["deploymentSpec"]["executors"].items():
            executor["container"]["env"] += [
                {"name": key.env_var, "value": self.secrets[secret.secret_name][key.secret_key]}
                for secret in run.pods[name].secret_as_env
                for key in secret.key_to_env
            ]
        run.folder.mkdir(parents=True)
        job = [spec, run.sent["runtime_config"]["parameters"]]
        (run.folder / "job.json").write_text(json.dumps(job))
        log = self._stack.enter_context((run.folder / "pods.log").open("w"))
        # -P keeps this folder's http.py from hiding the standard library's.
        command = [sys.executable, "-P", RUNNER]
        run.process = self._stack.enter_context(
            started(command, cwd=run.folder, env=node_environment(), stdout=log, stderr=log)
        )


@contextmanager
def running_kubeflow(folder):
    with ExitStack() as stack:
        yield Kubeflow(stack.enter_context(running_site()), folder, stack)
