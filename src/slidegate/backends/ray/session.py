"""Starts a Ray instance that stays on this machine, or joins a running cluster."""

import logging
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from slidegate.backends.ray.cluster import RayCluster, usable_cpus
from slidegate.errors import InputError, SlidegateError
from slidegate.runtime.privacy import SWITCHES, environment

T = TypeVar("T")
R = TypeVar("R")

_ONE_MACHINE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_KEPT_FROM_HOME = (".aws", ".cache", ".local")
# Bags and weights travel as files, so Ray's default of a third of the memory would lie idle.
_OBJECT_STORE_BYTES = 500_000_000


class RayOnDemand:
    """One Ray session for all the steps of a command. It starts when a step first has work."""

    def __init__(self, address: str | None = None, gpus: int | None = None) -> None:
        self._address, self._gpus, self._stack = address, gpus, ExitStack()
        self._cluster: RayCluster | None = None

    def cluster(self) -> RayCluster:
        if self._cluster is None:
            self._cluster = self._stack.enter_context(ray_cluster(self._address, self._gpus))
        return self._cluster

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """For light work, in any order: on Ray if it is running, and otherwise in this process."""
        if (cluster := self._cluster) is None or not items:
            yield from map(function, items)
            return
        at_once = min(cluster.gpus or cluster.cpus, len(items))
        for _, result in cluster.spread(function, items, at_once=at_once):
            if isinstance(result, SlidegateError):
                raise result
            yield result

    def free_gpus(self) -> None:
        """A worker keeps its GPU and what it put there, so the next step needs new workers."""
        if self._cluster and self._cluster.gpus:
            self.close()

    def close(self) -> None:
        self._cluster = None
        self._stack.close()


@contextmanager
def ray_cluster(address: str | None = None, gpus: int | None = None) -> Iterator[RayCluster]:
    """Join a running cluster, or start one that listens on loopback and ends with the block.

    In a process that is connected to Ray already, such as a notebook's, that session is used.
    """
    with ExitStack() as stack:
        stack.enter_context(environment(SWITCHES))
        import ray
        from ray._private import ray_constants

        if not ray.is_initialized():
            if address is None or address.startswith(("127.0.0.1:", "localhost:")):
                stack.enter_context(environment(_ONE_MACHINE))
                # Ray reads its variable on import, which a notebook may have done long ago.
                flag = "ENABLE_RAY_CLUSTER"
                stack.callback(setattr, ray_constants, flag, getattr(ray_constants, flag))
                setattr(ray_constants, flag, False)
            _connect(address, stack)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        sizes = [int(node["CPU"]) for node in nodes if node.get("CPU")]
        if not sizes:
            raise SlidegateError(f"The Ray cluster at {address} has no node with a CPU.")
        present = int(sum(node.get("GPU", 0) for node in nodes))
        if gpus is not None and gpus > present:
            raise InputError(f"compute.gpus is {gpus}, but there are only {present}. Lower it.")
        yield RayCluster(sum(sizes), present if gpus is None else gpus, min(sizes))


def _connect(address: str | None, stack: ExitStack) -> None:
    import ray

    options: dict[str, Any] = {"address": address or "local", "logging_level": logging.WARNING}
    inherited = {}
    if address is None:
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        folder, home = stack.enter_context(_watched_folder())
        # The token keeps the machine's other users out. Ray would remember an earlier instance's.
        login = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)
        stack.enter_context(environment(login))
        AuthenticationTokenLoader.instance().reset_cache()
        inherited = {
            "HOME": str(home),
            "RAY_worker_niceness": "0",  # At Ray's usual priority, any program starves the workers.
            "SPT_NOENV": "1",  # Or a worker's title overwrites the HOME that the janitor looks for.
        }
        options |= {
            "_temp_dir": str(folder),
            "include_dashboard": False,
            "object_store_memory": _OBJECT_STORE_BYTES,
            # Ray finds a container's limit by itself, but not this one.
            "num_cpus": usable_cpus() if usable_cpus() != os.cpu_count() else None,
        }
    handler = signal.getsignal(signal.SIGTERM)
    try:
        # For Ray's processes only: this one still needs the logins in the user's home.
        with environment(inherited):
            ray.init(**options)
    except ConnectionError as error:
        raise SlidegateError(f"There is no Ray cluster at {address}.") from error
    stack.callback(ray.shutdown)
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)  # Ray has put a handler of its own in place.


@contextmanager
def _watched_folder() -> Iterator[tuple[Path, Path]]:
    """Yield a folder and a home for Ray. They and Ray's processes go, even after `kill -9`."""
    folder = Path(tempfile.mkdtemp(dir="/tmp"))  # Ray's socket paths must be short.
    home = private_home(folder)
    janitor = [sys.executable, "-P", str(Path(__file__).with_name("janitor.py")), folder, home]
    with subprocess.Popen(list(map(str, janitor)), stdin=subprocess.PIPE, start_new_session=True):
        yield folder, home


def private_home(folder: Path) -> Path:
    """Ray asks cloud metadata addresses about the machine unless its home holds this file."""
    home = folder / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    for name in _KEPT_FROM_HOME:
        if (Path.home() / name).exists():
            (home / name).symlink_to(Path.home() / name)
    return home
