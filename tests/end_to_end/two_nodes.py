"""Runs a command against a Ray cluster of two nodes with one CPU each.

Such a cluster listens on every interface, so call this in a network namespace of its own.
"""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from slidegate.backends.ray import private_home
from tests.support.studies import started, wait_until

ADDRESS = "127.0.0.2:6379"
RAY = str(Path(sys.executable).with_name("ray"))

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch,
        ExitStack() as nodes,
    ):
        os.environ |= {
            "HOME": str(private_home(Path(scratch))),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_worker_niceness": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
        }
        shared = ["--block", "--num-cpus=1", "--object-store-memory=200000000"]
        for number, role in enumerate(
            [
                ["--head", "--include-dashboard=false", f"--temp-dir={scratch}"],
                [f"--address={ADDRESS}"],
            ]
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
            node = nodes.enter_context(
                started([RAY, "start", *shared, *role, *ports, *own], stdout=log.open("w"))
            )
            wait_until(lambda log=log: "runtime started" in log.read_text(), node)
        sys.exit(subprocess.call(sys.argv[1:]))
