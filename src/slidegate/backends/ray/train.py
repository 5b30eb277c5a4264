"""A Ray Train group whose workers find each other through a file.

PyTorch's usual meeting point listens on every interface and asks the DNS about its peers.
"""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from ray import train
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer
from torch import distributed


class _WithoutProcessGroup(Backend):  # type: ignore[misc]
    share_cuda_visible_devices = True


class _Config(TorchConfig):  # type: ignore[misc]
    @property
    def backend_cls(self) -> Any:
        return _WithoutProcessGroup


class _Trainer(TorchTrainer):  # type: ignore[misc]
    def _register_sigint_handler(self, controller: Any) -> None:
        """Ray's handler ends the process on Ctrl-C, before MLflow can be told."""


def fit(
    work: Callable[[], None],
    workers: int,
    *,
    resources: dict[str, int],
    restarts: int,
    storage: Path,
) -> None:
    """`storage` is a folder that all workers see."""

    def on_each_worker() -> None:
        if workers > 1:
            # A new name each time: a group that died has left its file behind.
            meeting = storage / broadcast_from_rank_zero(uuid.uuid4().hex)
            distributed.init_process_group(
                "nccl" if torch.cuda.is_available() else "gloo",
                store=distributed.FileStore(str(meeting), workers),  # type: ignore[attr-defined]
                rank=train.get_context().get_world_rank(),
                world_size=workers,
            )
        work()

    scaling = train.ScalingConfig(
        num_workers=workers, use_gpu="GPU" in resources, resources_per_worker=resources
    )
    # Under a name that it has seen, Ray Train would hand back the old run.
    run = train.RunConfig(
        uuid.uuid4().hex, str(storage), failure_config=train.FailureConfig(restarts)
    )
    _Trainer(on_each_worker, torch_config=_Config(), scaling_config=scaling, run_config=run).fit()
