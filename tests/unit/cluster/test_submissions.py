"""The cluster file, what is sent, and how two runs share a volume. No server is needed."""

import json
import os
import subprocess
import sys
import threading
import time

import pytest

from slidegate.backends.kuberay import jobs as kuberay
from slidegate.backends.kuberay.spec import manifest
from slidegate.cluster import pods, ray_driver, ray_launch, shared_stores
from slidegate.cluster.submission import prepare
from slidegate.errors import InputError, SlidegateError
from slidegate.runtime.files import code_version, write_text
from slidegate.runtime.progress import EVENTS_VARIABLE
from slidegate.steps.data import old as data
from slidegate.study.cluster import load_cluster
from slidegate.study.loading import load_study
from slidegate.study.setup import PRESETS
from slidegate.study.workspace import Workspace
from slidegate_pipelines.study import study_pipeline
from tests.support.studies import started, wait_until

CLUSTER = """\
kubeflow: https://kubeflow.invalid/pipeline/
image: registry.invalid/slidegate:1
mlflow: https://mlflow.invalid
s3: {url: https://s3.invalid, prefix: "s3://ours"}
"""
STUDY = """\
name: small
labels: who2021-glioma
cohorts:
  ours: {role: internal, table: a/labels.csv, slides: /studies/ours, join: [{table: b/labels.csv}]}
  theirs: {role: external, table: /studies/theirs.csv, slides: "s3://slides/theirs"}
"""


def cluster_from(folder, text=CLUSTER):
    (folder / "cluster.yaml").write_text(text)
    return load_cluster(folder / "cluster.yaml")


def prepared(folder, *overrides, cluster=CLUSTER):
    for name in ("a", "b"):
        write_text(folder / name / "labels.csv", name)
    (folder / "study.yaml").write_text(STUDY)
    study = load_study(folder / "study.yaml", overrides)
    return prepare(study, Workspace.at(folder), cluster_from(folder, cluster))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("image:", "imag:", "Did you mean 'image'"),
        (', prefix: "s3://ours"', "", "s3.prefix: this key is required"),
        ("https://mlflow", "https://me:hunter2@mlflow", "logins belong in"),
        ("https://s3.invalid", "s3.invalid:9000", "starts with http"),
        ("prefix:", "key: hunter2, prefix:", "unknown key"),
        (
            "https://kubeflow.invalid/pipeline/",
            "{token_variable: hunter2}",
            "not its value",
        ),
    ],
)
def test_a_bad_cluster_file_is_explained_without_repeating_a_password(tmp_path, old, new, words):
    with pytest.raises(InputError, match=words) as caught:
        cluster_from(tmp_path, CLUSTER.replace(old, new))
    assert "hunter2" not in str(caught.value)


def test_tables_are_sent_and_all_else_is_named_as_the_pods_see_it(tmp_path):
    submission, tables = prepared(tmp_path)
    study = submission.study
    assert [tables[t.path].read_text() for t in study.cohorts["ours"].tables.values()] == ["a", "b"]
    assert submission.tables == list(tables)
    assert study.cohorts["theirs"].table.path == "/studies/theirs.csv"
    assert [c.slides for c in study.cohorts.values()] == ["/studies/ours", "s3://slides/theirs"]
    assert (study.mlflow, study.remote) == ("http://mlflow:5000", "s3://ours/dvc")


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("cohorts.ours.slides=slides", "cohorts.ours.slides is .* cannot see"),
        ("cohorts.ours.slides=/studies/../home/slides", "/home/slides, which the cluster cannot"),
        ("cohorts.ours.slides=/studies", "Slidegate's own files"),
        ("encoder.weights=~/uni.bin", "encoder.weights is"),
        ("ablations={own: {encoder: {weights: w.bin}}}", "ablations.own.encoder.weights is"),
        ("tissue={patches: {path: patches, mpp: 0.5}}", "tissue.patches.0.path is"),
        ("tissue={model: classifier}", "tissue.model is"),
        ("remote=backup", "remote is"),
        ("cohorts.ours.table=absent.csv", "absent.csv does not exist"),
        ("compute.workers=2", "only 1 GPUs"),
        ("compute.gpus=2", "`ray` has 1"),
    ],
)
def test_what_the_cluster_could_not_do_is_refused(tmp_path, override, words):
    with pytest.raises(InputError, match=words):
        prepared(tmp_path, override, *["tiles.keep=tumour"] * override.startswith("tissue"))


@pytest.mark.parametrize("preset", PRESETS)
def test_a_resolved_study_means_the_same_after_its_journey(tmp_path, preset):
    study = load_study(PRESETS[preset])
    pods.write_study(study, Workspace.at(tmp_path))
    arrived = load_study(tmp_path / "study.yaml")
    assert arrived.model_dump_json() == study.model_dump_json()


@pytest.mark.parametrize("tissue", [[], ["train-tissue"]])
def test_the_audit_comes_before_the_heavy_steps_here_and_on_a_cluster(tmp_path, tissue):
    here, there = (
        study_pipeline(tissue=bool(tissue), cluster=cluster).pipeline_spec.root.dag.tasks
        for cluster in (None, cluster_from(tmp_path))
    )
    after = {name: set(task.dependent_tasks) - {"version-data"} for name, task in here.items()}
    assert after["split-patients"] == {"validate-labels"}
    assert after["embed-slides"] == {"split-patients", *tissue}
    assert [after[name] for name in here if "tissue" in name] == [{"split-patients"}] * len(tissue)
    for name, task in here.items():
        assert not task.caching_options.enable_cache
        assert task.dependent_tasks == there[name].dependent_tasks
    assert here.keys() == there.keys()


@pytest.fixture
def runs(tmp_path):
    """Two runs of one study, as their first pods leave them."""
    text = f"{CLUSTER}ray: {{workers: 2, gpus: 4, hours: 0.5}}\n"
    submission, _ = prepared(tmp_path, cluster=text)
    local = cluster_from(tmp_path, f"{text}volume: {{path: {tmp_path / 'volume'}}}")
    workspaces = [shared_stores.new_workspace(local, "small", name) for name in ("one", "two")]
    for workspace in workspaces:
        submission.write(workspace)
        write_text(workspace.params, submission.study.model_dump_json())
        write_text(workspace.code_version, json.dumps(code_version()))
    return workspaces


def test_a_run_keeps_its_own_bag_when_another_has_another_slide_of_that_name(runs, monkeypatch):
    one, two = runs

    def embedding(bags):
        def embed(workspace):
            for name, content in bags.items():
                write_text(workspace.features / "key" / name, content)

        return embed

    for workspace, bags in ((one, {"a.h5": "first", "b.h5": "common"}), (two, {"a.h5": "second"})):
        shared_stores.open_features(workspace)
        monkeypatch.setattr(data, "embed", embedding(bags))
        ray_driver.work(workspace, data.embed)
    shared_stores.open_features(one)  # As a retry would.
    assert [(run.features / "key/a.h5").read_text() for run in runs] == ["first", "second"]
    assert (one.features / "key/b.h5").samefile(two.features / "key/b.h5")
    assert one.trials.samefile(two.trials)
    assert one.latest_sweep.resolve() != two.latest_sweep.resolve()


def test_runs_of_one_study_take_turns(runs):
    order = []
    second = threading.Thread(target=ray_driver.work, args=[runs[1], lambda _: order.append(2)])

    def first(_):
        second.start()
        time.sleep(0.3)
        order.append(1)

    ray_driver.work(runs[0], first)
    second.join(30)
    assert order == [1, 2]


def test_without_a_standing_cluster_a_step_is_a_rayjob_whose_failure_comes_back(runs, monkeypatch):
    jobs = []

    def run_ray_job(job):
        jobs.append(job)
        folder, target = job.entrypoint[-1], job.entrypoint[-2]
        assert target == "slidegate.cluster.ray_driver:pod_lock"
        write_text(Workspace.at(folder).code_version, '"older"')
        subprocess.run([sys.executable, *job.entrypoint[1:]], capture_output=True)
        raise SlidegateError("The Ray job failed.")

    monkeypatch.setattr(kuberay, "run_ray_job", run_ray_job)
    own = {"KFP_POD_NAME": "pod", "KFP_POD_UID": "uid", "AWS_SECRET_ACCESS_KEY": "hunter2"}
    for name, value in (own | {EVENTS_VARIABLE: os.devnull}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match="another Slidegate than the image"):
        ray_launch.launch(ray_driver.pod_lock, runs[0])
    (job,) = jobs
    assert (job.workers, job.gpus, job.deadline_seconds, job.owner.uid) == (2, 4, 1800, "uid")
    assert job.secrets == ["slidegate-mlflow", "slidegate-s3"]
    assert "hunter2" not in json.dumps(manifest(job, 600))


def test_a_job_ends_when_its_pod_is_killed(runs, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\ndef step(workspace):\n    workspace.log.touch()\n    time.sleep(120)\n"
    )
    job = [sys.executable, "-m", ray_driver.__name__, "slow:step", runs[0].folder]
    alone = subprocess.run(job, cwd=tmp_path, capture_output=True, text=True)
    assert "must share file locks" in alone.stderr
    with ray_driver.pod_lock(runs[0]) as pod, started(job, cwd=tmp_path) as driver:
        wait_until(runs[0].log.exists, driver)
        pod.release()
        assert driver.wait(30) != 0
