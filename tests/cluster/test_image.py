"""The built image, run with buildah. Set SLIDEGATE_IMAGE to its name; see docs/deploy.md."""

import json
import os
import subprocess

import pytest
import yaml
from huggingface_hub.constants import HF_HUB_CACHE
from kfp.compiler import Compiler

from slidegate.backends.kuberay.spec import HOME, USER
from slidegate.features.recipes import pin_encoder
from slidegate.runtime.files import code_version
from slidegate.steps import table
from slidegate_pipelines.study import study_pipeline
from tests.support.programs import program
from tests.support.studies import write_study

IMAGE = os.environ.get("SLIDEGATE_IMAGE")
STEPS = [
    "version-data",
    "validate-labels",
    "split-patients",
    "embed-slides",
    "train-variants",
    "compare-variants",
    "gate-candidate",
]

pytestmark = pytest.mark.skipif(not IMAGE, reason="SLIDEGATE_IMAGE names no image")


@pytest.fixture(scope="module")
def inside():
    """Runs a command as the image's own user, and returns what it prints."""
    buildah = program("buildah")
    container = subprocess.check_output([buildah, "from", "--pull-never", IMAGE], text=True).strip()

    def run(*words, options=(), expect=0):
        command = [buildah, "run", "--isolation=chroot", *options, container, "--", *words]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == expect, done.stdout + done.stderr
        return done.stdout + done.stderr

    yield run
    subprocess.run([buildah, "rm", container], check=True, capture_output=True)


def test_it_has_what_kuberay_expects(inside):
    script = 'id -u; echo "$HOME"; cat ~/ray_bootstrap_config.yaml; command -v ray wget'
    expected = [str(USER), HOME, "{}", "/opt/venv/bin/ray", "/usr/bin/wget"]
    assert inside("bash", "-lc", script).split() == expected


def test_it_holds_this_code_as_submit_recognises_it(inside):
    script = "from slidegate.runtime.files import code_version; print(code_version())"
    assert inside("python", "-c", script).strip() == code_version()


def test_it_has_the_servers_packages_at_their_locked_versions_and_no_developer_tools(inside):
    def pins(text):
        words = (line.split()[0] for line in text.splitlines() if "==" in line)
        return dict(word.lower().replace("_", "-").replace(".", "-").split("==") for word in words)

    installed = pins(inside("pip", "freeze", "--exclude=slidegate"))
    assert installed.items() <= pins(inside("cat", "/opt/slidegate/requirements.lock")).items()
    assert not installed.keys() & {"mypy", "playwright", "pytest", "ruff", "uv"}
    inside("python", "-c", "import flask_wtf, psycopg")
    assert "PGPASSWORD" in inside("python", "/opt/slidegate/infra/mlflow/serve.py", expect=1)
    compiled = "import os, slidegate.errors as module; print(os.path.exists(module.__cached__))"
    assert inside("python", "-c", compiled).strip() == "True"


def test_the_compiled_components_take_a_study_through_the_gate(inside, tmp_path):
    study, outputs = tmp_path / "study", tmp_path / "outputs"
    write_study(study, tmp_path / "slides")
    outputs.mkdir()
    for path in (tmp_path, *tmp_path.rglob("*")):
        os.chown(path, USER, USER)
    pin_encoder("resnet18")
    options = [f"--volume={tmp_path}:{tmp_path}", f"--volume={HF_HUB_CACHE}:/weights:ro"]
    options += ["--env=HF_HUB_CACHE=/weights", "--env=HF_HUB_OFFLINE=1"]
    Compiler().compile(study_pipeline(list(table.STEPS.values())), str(tmp_path / "pipeline.yaml"))
    pipeline = next(yaml.safe_load_all((tmp_path / "pipeline.yaml").read_text()))

    for step in STEPS:
        component, result = pipeline["components"][f"comp-{step}"], outputs / f"{step}.json"
        container = pipeline["deploymentSpec"]["executors"][component["executorLabel"]]["container"]
        declared = component.get("outputDefinitions", {})
        # What KFP's launcher puts in the place of {{$}}.
        given = {
            "inputs": {"parameterValues": {"study": str(study), "run_id": "image-test"}},
            "outputs": {
                "outputFile": str(result),
                "artifacts": {
                    name: {
                        "artifacts": [{"type": item["artifactType"], "uri": f"{outputs}/{name}"}]
                    }
                    for name, item in declared.get("artifacts", {}).items()
                },
            },
        }
        words = [json.dumps(given) if word == "{{$}}" else word for word in container["args"]]
        inside(*container["command"], *words, options=options)

    assert json.loads(result.read_text())["parameterValues"] == {"Output": True}
    assert {path.stat().st_uid for path in study.rglob("*")} == {USER}
