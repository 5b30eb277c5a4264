"""Work on a Ray cluster: many independent calls, or one call on a group of workers."""

import os
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from slidegate.errors import InputError, SlidegateError, remedy_for
from slidegate.runtime.garbage import collect_garbage_seldom

T = TypeVar("T")
R = TypeVar("R")

_RESTARTS = 2


class WorkerDiedError(SlidegateError):
    """A call's process crashed or ran out of memory. An exception in the call is not this."""


@dataclass(frozen=True)
class RayCluster:
    cpus: int
    gpus: int
    smallest_node: int
    """How many CPUs the smallest node has."""

    def spread(
        self,
        function: Callable[[T], R],
        items: Sequence[T],
        *,
        at_once: int,
        retries: int = _RESTARTS,
    ) -> Iterator[tuple[T, R | SlidegateError]]:
        """Yield each item with its result or its error, as they finish.

        `at_once` calls run at a time, and share the CPUs and GPUs equally.
        """
        import ray

        cpus = max(min(self.cpus // at_once, self.smallest_node), 1)
        gpus = 1 / -(-at_once // self.gpus) if self.gpus else 0
        # max_calls=0 keeps GPU processes alive, and with them their loaded models.
        remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=0, max_retries=retries)(_call)
        shared, waiting = ray.put(function), deque(items)
        pending: dict[Any, T] = {}
        while waiting or pending:
            while waiting and len(pending) < at_once:
                item = waiting.popleft()
                pending[remote.remote(shared, item, cpus, bool(gpus))] = item
            (done,), _ = ray.wait(list(pending))
            item = pending.pop(done)
            try:
                yield item, ray.get(done)
            except ray.exceptions.RayError as error:
                yield item, _plain(error)

    def together(
        self, function: Callable[[T], None], item: T, *, workers: int, scratch: Path
    ) -> SlidegateError | None:
        """Call the function on each worker of a Ray Train group, again if one of them dies.

        `scratch` is a folder that all of them see. Returns the error, if it fails for good.
        """
        from ray.train import TrainingFailedError

        from slidegate.backends.ray.train import fit

        require_room(workers, self.cpus, self.gpus)
        # Workers cannot span nodes, so the share is that of the smallest.
        per_node = -(-workers * self.smallest_node // self.cpus)
        cpus = max(self.smallest_node // per_node, 1)
        resources = {"CPU": cpus} | ({"GPU": 1} if self.gpus else {})
        call = partial(_call, function, item, cpus, bool(self.gpus))
        with tempfile.TemporaryDirectory(dir=scratch) as storage:
            try:
                fit(call, workers, resources=resources, restarts=_RESTARTS, storage=Path(storage))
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


def _call(function: Callable[[T], R], item: T, threads: int, on_gpu: bool) -> R:
    if not on_gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    collect_garbage_seldom()
    import torch

    torch.set_num_threads(threads)
    return function(item)


def _plain(error: Exception) -> SlidegateError:
    cause = getattr(error, "cause", None)
    if isinstance(cause, SlidegateError):
        return cause
    print(error)  # The traceback, for the log.
    if cause:
        return SlidegateError(remedy_for(cause) or f"A worker failed: {cause!r}")
    return WorkerDiedError(f"A worker failed: {str(error).strip().splitlines()[-1]}")
