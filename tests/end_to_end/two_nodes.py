"""Runs a command against a Ray cluster of two nodes with one CPU each.

Such a cluster listens on every interface, so call this in a network namespace of its own.
"""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from slidegate.backends.ray.session import private_home
from slidegate.runtime.privacy import SWITCHES
from tests.support.programs import program, unavailable
from tests.support.studies import started, wait_until

ADDRESS = "127.0.0.2:6379"
JOBS_API = "http://127.0.0.2:8265"
RAY = str(Path(sys.executable).with_name("ray"))


def isolated():
    """The words that put a command in a network namespace with loopback alone."""
    unshare = [program("unshare"), "--map-root-user", "--net"]
    if subprocess.call([*unshare, "true"]):
        unavailable("network namespaces are not allowed here")
    return [*unshare, "sh", "-c", f'{program("ip")} link set lo up && exec "$@"', "sh"]


@contextmanager
def two_nodes(environment, *, jobs_api=False):
    """Yield the nodes' whole environment, which holds their token."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch,
        ExitStack() as nodes,
    ):
        environment = {
            **environment,
            **SWITCHES,
            "HOME": str(private_home(Path(scratch))),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_worker_niceness": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
        }
        shared = ["--block", "--num-cpus=1", "--object-store-memory=200000000"]
        dashboard = "--dashboard-host=127.0.0.2" if jobs_api else "--include-dashboard=false"
        for number, role in enumerate(
            [["--head", dashboard, f"--temp-dir={scratch}"], [f"--address={ADDRESS}"]]
        ):
            ports = [
                f"--min-worker-port={20000 + 1000 * number}",
                f"--max-worker-port={20999 + 1000 * number}",
            ]
            own = [
                f"--node-ip-address=127.0.0.{2 + number}",
                f"--dashboard-agent-listen-port={52365 + number}",
            ]
            log = Path(scratch, f"node-{number}.log")
            command = [RAY, "start", *shared, *role, *ports, *own]
            output = nodes.enter_context(log.open("w"))
            node = nodes.enter_context(started(command, stdout=output, env=environment))
            wait_until(lambda log=log: "runtime started" in log.read_text(), node)
        yield environment


if __name__ == "__main__":
    with two_nodes(os.environ) as joined:
        sys.exit(subprocess.call(sys.argv[1:], env=joined))
