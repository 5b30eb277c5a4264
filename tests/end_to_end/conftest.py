"""One study that has run once, and one Ray instance. Each test works on its own copy."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock

from slidegate.backends.ray.session import ray_cluster
from slidegate.features.recipes import pin_encoder
from slidegate.runtime.privacy import environment
from tests.support.minio import free_port, minio_environment
from tests.support.studies import slidegate, write_study

_TRACE = ["-f", "-qq", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmsg,sendmmsg"]


@dataclass
class FirstRun:
    study: Path
    slides: Path
    result: dict
    trace: Path
    """Every address that any of its processes used, if strace is installed."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share a costly fixture stay in one process."""
    for item in items:
        for fixture in {"ray_address", "sweep"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(fixture))

    def turn(item):
        """While one process makes the first run, the other tests slides. Quick tests come last."""
        folder = item.path.parent.name
        return "ray_address" not in item.fixturenames, folder != "slides", folder != "end_to_end"

    if hasattr(config, "workerinput"):
        items.sort(key=turn)


@pytest.fixture(scope="session")
def first_run(tmp_path_factory, worker_id):
    shared = tmp_path_factory.getbasetemp()
    # Spaces and "python3" in a path have both broken runners.
    root = (shared if worker_id == "master" else shared.parent) / "my python3 work"
    study, slides, trace = root / "study", root / "slides", root / "network.txt"
    with FileLock(root / "lock"):
        if not study.exists():
            write_study(study, slides)
            pin_encoder("resnet18")
            strace = ["strace", *_TRACE, "-o", str(trace)] if shutil.which("strace") else []
            (root / "result.json").write_text(slidegate("run", study, "--json", under=strace).out)
    return FirstRun(study, slides, json.loads((root / "result.json").read_text()), trace)


@pytest.fixture
def study(first_run, tmp_path):
    return Path(shutil.copytree(first_run.study, tmp_path / "study"))


@pytest.fixture(scope="session")
def minio_port():
    return free_port()


@pytest.fixture(scope="session")
def ray_address(first_run, minio_port):
    """The Python API uses this instance unasked. Its workers keep their libraries loaded."""
    with ExitStack() as stack:
        with environment(minio_environment(minio_port)):  # A test may start MinIO there.
            stack.enter_context(ray_cluster())
        import ray

        yield ray.get_runtime_context().gcs_address
