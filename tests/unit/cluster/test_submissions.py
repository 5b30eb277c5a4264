"""The cluster file, what is sent, and how two runs share a volume. No server is needed."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise

import pytest

from slidegate.backends.kuberay import jobs as kuberay
from slidegate.backends.kuberay.spec import manifest
from slidegate.cluster import pods, ray_driver, ray_launch, shared_stores
from slidegate.cluster.submission import Submission, prepare
from slidegate.errors import InputError, SlidegateError
from slidegate.runtime.files import write_text
from slidegate.runtime.progress import SILENT
from slidegate.steps.demands import Demand
from slidegate.steps.table import STEPS, all_steps
from slidegate.study.cluster import load_cluster
from slidegate.study.loading import load_study
from slidegate.study.running_code import class_of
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


def test_the_pipeline_is_the_table_here_and_on_a_cluster(tmp_path, monkeypatch):
    # For each setting, KFP looks up the module of every caller, which under pytest takes seconds.
    monkeypatch.setattr("inspect.stack", lambda: [None, [None, None, None, "caller"]])
    here, there = (
        study_pipeline(all_steps(load_study(PRESETS["lmp1"])), cluster).pipeline_spec.root.dag.tasks
        for cluster in (None, cluster_from(tmp_path))
    )
    order = ["version-data", "validate-labels", "split-patients", "train-tissue", "embed-slides"]
    order += ["train-variants", "compare-variants", "gate-candidate", "condition-1"]
    assert here.keys() == set(order)
    assert STEPS["tissue"] not in all_steps(load_study(PRESETS["glioma"]))
    assert all(before in here[name].dependent_tasks for before, name in pairwise(order))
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
    with ExitStack() as stack:
        yield [stack.enter_context(pods.context_of(w, SILENT, on_ray=False)) for w in workspaces]


def test_a_run_keeps_its_own_bag_when_another_has_another_slide_of_that_name(runs, monkeypatch):
    one, two = (run.workspace for run in runs)
    made = {one: {"a.h5": "first", "b.h5": "common"}, two: {"a.h5": "second"}}

    def embed(_, context):
        for name, content in made[context.workspace].items():
            write_text(context.workspace.features / "key" / name, content)

    monkeypatch.setattr(ray_driver, "run_steps", embed)
    for run in runs:
        shared_stores.open_features(run.workspace)
        ray_driver.work(STEPS["embed"], run)
    shared_stores.open_features(one)  # As a retry would.
    assert [(run.features / "key/a.h5").read_text() for run in (one, two)] == ["first", "second"]
    assert (one.features / "key/b.h5").samefile(two.features / "key/b.h5")
    assert one.trials.samefile(two.trials)
    assert one.latest_sweep.resolve() != two.latest_sweep.resolve()


def test_runs_of_one_study_take_turns(runs, monkeypatch):
    order = []
    second = threading.Thread(target=ray_driver.work, args=[STEPS["tissue"], runs[1]])

    def step(_, context):
        if context is runs[0]:
            second.start()
            time.sleep(0.3)
        order.append(context.workspace.folder.name)

    monkeypatch.setattr(ray_driver, "run_steps", step)
    ray_driver.work(STEPS["tissue"], runs[0])
    second.join(30)
    assert order == ["one", "two"]


def test_without_a_standing_cluster_a_step_is_a_rayjob_whose_failure_comes_back(runs, monkeypatch):
    jobs, workspace = [], runs[0].workspace

    def run_ray_job(job):
        jobs.append(job)
        Submission.read(workspace).model_copy(update={"slidegate": "older"}).write(workspace)
        subprocess.run([sys.executable, *job.entrypoint[1:]], capture_output=True)
        raise SlidegateError("The Ray job failed.")

    monkeypatch.setattr(kuberay, "run_ray_job", run_ray_job)
    given = {"KFP_POD_NAME": "pod", "KFP_POD_UID": "uid", "AWS_SECRET_ACCESS_KEY": "hunter2"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    step = replace(STEPS["tissue"], demand=lambda _: Demand(lacking={"trials": ["one"]}))
    with pytest.raises(InputError, match="another Slidegate than the image"):
        ray_launch.launch(step, runs[0])
    (job,) = jobs
    assert (job.workers, job.gpus, job.deadline_seconds, job.owner.uid) == (2, 4, 1800, "uid")
    assert job.secrets == ["slidegate-mlflow", "slidegate-s3"]
    assert "hunter2" not in json.dumps(manifest(job, 600))


SLOW_JOB = """
import runpy, time
from slidegate.steps import walk
walk.run_steps = lambda _, context: context.workspace.log.touch() or time.sleep(120)
runpy.run_module("slidegate.cluster.ray_driver", run_name="__main__")
"""


def test_a_job_ends_when_its_pod_is_killed(runs):
    workspace = runs[0].workspace
    with pytest.raises(SlidegateError, match="must share file locks"):
        ray_driver.drive(STEPS["tissue"], workspace, SILENT)
    job = [sys.executable, "-c", SLOW_JOB, "tissue", workspace.folder, os.devnull]
    with ray_driver.pod_lock(workspace) as pod, started(job) as driver:
        wait_until(workspace.log.exists, driver)
        pod.release()
        assert driver.wait(30) != 0


def test_a_users_class_and_other_tables_travel_with_the_study(tmp_path):
    write_text(tmp_path / "own.py", "class Own:\n    width = 3\n")
    own = ["model.name=own.py:Own", "split.table=a/labels.csv", "predictions.x=b/labels.csv"]
    submission, tables = prepared(tmp_path, *own, "cohorts.ours.regions=/studies/outlines")
    (tmp_path / "own.py").unlink()
    received = Submission.model_validate_json(submission.model_dump_json()).study
    assert class_of(received.code["own.py:Own"]).width == 3
    assert [tables[table.path].parent.name for table in received.other_tables.values()] == [
        "a",
        "b",
    ]
    with pytest.raises(InputError, match="there is no file"):
        prepared(tmp_path, *own)
    with pytest.raises(InputError, match=r"regions\.path is .*which the cluster cannot see"):
        prepared(tmp_path, "cohorts.ours.regions=outlines")
