"""The Ray instance that a command starts for itself."""

import subprocess
import sys

import pytest

TWICE = """
import os, ray
from slidegate.backends.ray.session import ray_cluster
before = dict(os.environ)
for _ in range(2):
    with ray_cluster() as cluster:
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        assert os.environ["HOME"] == before["HOME"], "MLflow looks for its login there."
        ((_, home),) = cluster.spread(os.getenv, ["HOME"], at_once=1)
        assert os.path.exists(f"{home}/ray_bootstrap_config.yaml")
    assert not os.path.exists(home)
assert not [name for name in os.environ.keys() - before.keys() if "AUTH" in name]
"""


@pytest.mark.long
def test_a_process_can_start_it_twice_and_keeps_its_own_home():
    subprocess.run([sys.executable, "-c", TWICE], check=True, timeout=200)
