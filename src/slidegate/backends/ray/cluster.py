"""Work on a Ray cluster: many independent calls, or one call on a team of workers."""

import os
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from slidegate.errors import InputError, SlidegateError, remedy_for
from slidegate.runtime.interrupts import interrupt_on_sigterm
from slidegate.runtime.privacy import SWITCHES, environment
from slidegate.runtime.progress import EVENTS_VARIABLE

T = TypeVar("T")
R = TypeVar("R")

ALONE_VARIABLE = "SLIDEGATE_RAY_ALONE"
"""Set where the study's Ray cluster is out of reach, so that leftover work is done in place."""
_ONE_MACHINE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_KEPT_FROM_HOME = (".aws", ".cache", ".local")
_RESTARTS = 2
# Bags and weights travel as files, so Ray's default of a third of the memory would lie idle.
_OBJECT_STORE_BYTES = 500_000_000


class WorkerError(SlidegateError):
    """A call's process died, or it raised an error that its input may have caused."""


@dataclass(frozen=True)
class Cluster:
    cpus: int
    gpus: int
    smallest_node: int
    """In CPUs."""

    def spread(
        self,
        function: Callable[[T], R],
        items: Sequence[T],
        *,
        cpus: int,
        gpus: float = 0,
        retries: int = _RESTARTS,
    ) -> Iterator[tuple[T, R | SlidegateError]]:
        """Yield each item with its result or its error, as they finish."""
        import ray

        cpus = max(min(cpus, self.smallest_node), 1)
        # max_calls=0 keeps GPU processes alive, and with them their loaded models.
        remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=0, max_retries=retries)(_call)
        events, shared = os.environ.get(EVENTS_VARIABLE, ""), ray.put(function)
        at_once = round(self.gpus / gpus) if gpus else len(items)
        waiting = deque(items)
        pending: dict[Any, T] = {}
        while waiting or pending:
            while waiting and len(pending) < at_once:
                item = waiting.popleft()
                pending[remote.remote(shared, item, cpus, bool(gpus), events)] = item
            (done,), _ = ray.wait(list(pending))
            item = pending.pop(done)
            try:
                yield item, ray.get(done)
            except ray.exceptions.RayError as error:
                yield item, _plain(error)

    def together(
        self, function: Callable[[T], None], item: T, *, workers: int, storage: Path
    ) -> SlidegateError | None:
        """Call the function on each worker of a Ray Train team, again if one of them dies.

        Returns the error, if it fails for good.
        """
        from ray.train import TrainingFailedError

        from slidegate.backends.ray.train import fit

        require_room(workers, self.cpus, self.gpus)
        # Workers cannot span nodes, so the share is that of the smallest.
        per_node = -(-workers * self.smallest_node // self.cpus)
        cpus = max(self.smallest_node // per_node, 1)
        resources = {"CPU": cpus} | ({"GPU": 1} if self.gpus else {})
        call = partial(
            _call, function, item, cpus, bool(self.gpus), os.environ.get(EVENTS_VARIABLE, "")
        )
        try:
            fit(call, workers=workers, resources=resources, restarts=_RESTARTS, storage=storage)
        except TrainingFailedError as error:
            return _plain(error)
        return None


def usable_cpus() -> int:
    """Fewer than the machine has, under Slurm or `taskset`."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def require_room(workers: int, cpus: int, gpus: int = 0) -> None:
    """Ray would wait for ever for workers that do not fit."""
    if workers > min(cpus, gpus or cpus):
        have = f"{gpus} GPUs" if 0 < gpus < workers else f"{cpus} CPUs"
        raise InputError(f"compute.workers is {workers}, but there are only {have}. Lower it.")


@contextmanager
def ray_cluster(address: str | None = None, gpus: int | None = None) -> Iterator[Cluster]:
    """Join a running cluster, or start one that listens on loopback and ends with the block."""
    if ALONE_VARIABLE in os.environ:
        address, gpus = None, None
    with ExitStack() as stack:
        stack.enter_context(environment(SWITCHES))
        options: dict[str, Any] = {"address": address or "local"}
        if address is None or address.startswith(("127.0.0.1:", "localhost:")):
            stack.enter_context(environment(_ONE_MACHINE))
        if address is None:
            # In /tmp, because Ray's socket paths must be short.
            scratch = stack.enter_context(
                tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
            )
            # At Ray's usual low priority, any other program would starve the workers.
            own = {"HOME": str(private_home(Path(scratch))), "RAY_worker_niceness": "0"}
            stack.enter_context(environment(own))
            options |= {
                "_temp_dir": scratch,
                "include_dashboard": False,
                "object_store_memory": _OBJECT_STORE_BYTES,
                # Ray finds a container's limit by itself, but not this one.
                "num_cpus": usable_cpus() if usable_cpus() != os.cpu_count() else None,
            }
        import ray

        try:
            ray.init(**options)
        except ConnectionError as error:
            raise SlidegateError(f"There is no Ray cluster at {address}.") from error
        if address is None:
            stack.enter_context(_ending_the_agents())
        stack.callback(ray.shutdown)
        interrupt_on_sigterm()  # Ray has put a handler of its own in place.
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        sizes = [int(node["CPU"]) for node in nodes if node.get("CPU")]
        if not sizes:
            raise SlidegateError(f"The Ray cluster at {address} has no node with a CPU.")
        present = int(sum(node.get("GPU", 0) for node in nodes))
        if gpus is not None and gpus > present:
            raise InputError(f"compute.gpus is {gpus}, but there are only {present}. Lower it.")
        yield Cluster(sum(sizes), present if gpus is None else gpus, min(sizes))


def private_home(folder: Path) -> Path:
    """Ray asks cloud metadata addresses about the machine unless its home holds this file."""
    home = folder / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    for name in _KEPT_FROM_HOME:
        if (Path.home() / name).exists():
            (home / name).symlink_to(Path.home() / name)
    return home


@contextmanager
def _ending_the_agents() -> Iterator[None]:
    """After an interrupt, the helpers of our own Ray node can outlive it by minutes."""
    import psutil

    agents: list[psutil.Process] = []
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            agents += child.children() if child.name() == "raylet" else []
    try:
        yield
    finally:
        for agent in agents:
            with suppress(psutil.NoSuchProcess):
                agent.kill()


def _call(function: Callable[[T], R], item: T, threads: int, on_gpu: bool, events: str) -> R:
    if not on_gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    import torch

    torch.set_num_threads(threads)
    os.environ[EVENTS_VARIABLE] = events
    return function(item)


def _plain(error: Exception) -> SlidegateError:
    cause = getattr(error, "cause", None)
    if isinstance(cause, SlidegateError):
        return cause
    print(error)  # The traceback, for the log.
    if isinstance(cause, OSError | RuntimeError | MemoryError):  # The disk, or the GPU.
        return SlidegateError(remedy_for(cause) or f"A worker failed: {cause!r}")
    lines = str(error).strip().splitlines()
    return WorkerError(f"A worker failed: {repr(cause) if cause else lines[-1]}")
