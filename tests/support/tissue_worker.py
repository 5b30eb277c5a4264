"""One of two processes that train a tissue classifier together."""

import os

import torch

from slidegate.training.tissue.loop import TissueTrainer


def one_of_two(rank, job):
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = torch.distributed.FileStore(str(job.folder / "meeting"), 2)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    trainer = TissueTrainer(job)
    trainer.fit()
    assert trainer.confusion("test").sum() == 12
    trainer.network.save(job.folder / f"{rank}.safetensors")
