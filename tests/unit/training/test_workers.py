"""Two workers against one, with CMG-Modu on and dropout off."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.unit.training import worker


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    unlabelled = [row for step in worker.train_an_epoch([])["shares"] for row in step[1::2]]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", worker.__name__, *map(str, [folder, rank, *unlabelled])],
            cwd=Path(__file__).parents[3],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
        )
        for rank in range(2)
    ]
    try:
        alone = worker.train_an_epoch(unlabelled)
        assert [process.wait(timeout=120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (torch.load(folder / f"{rank}.pt") for rank in range(2))
    assert second["shares"] == [unlabelled[:1], unlabelled[1:], []]
    return alone, first, second


def test_uneven_empty_and_unlabelled_shards_give_one_workers_update(runs):
    alone, first, _ = runs
    assert len(alone["gradients"]) == 3
    torch.testing.assert_close(first["gradients"], alone["gradients"], atol=1e-4, rtol=1e-3)
    # Adam magnifies the rounding in gradients that should be zero, so single weights may stray.
    assert (first["weights"] - alone["weights"]).abs().mean() < 1e-6
    assert first["losses"] == pytest.approx(alone["losses"], rel=1e-4)


def test_the_workers_end_with_identical_weights(runs):
    _, first, second = runs
    assert torch.equal(first["weights"], second["weights"])


def test_evaluation_scores_each_slide_once_and_tells_every_worker(runs):
    alone, first, second = runs
    assert sorted(first["scored"] + second["scored"]) == [3, 3, 4, 5, 6, 7]
    for own in (first, second):
        torch.testing.assert_close(own["logits"], alone["logits"], atol=1e-4, rtol=1e-3)
