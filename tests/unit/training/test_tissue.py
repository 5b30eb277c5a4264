from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

from slidegate.backends.ray.session import RayOnDemand
from slidegate.errors import InputError
from slidegate.features.sorter import TissueSorter
from slidegate.features.tissue import TISSUE_FILE, TissueCard
from slidegate.steps.context import open_context
from slidegate.steps.embed.classifier import tissue_job
from slidegate.steps.embed.tissue import scores_of
from slidegate.study.tiles import Tiles
from slidegate.study.tissue import Tissue
from slidegate.study.workspace import Workspace
from slidegate.training.tissue import augmentation
from slidegate.training.tissue.loop import TissueTrainer, run_job
from slidegate.training.tissue.pictures import read_patch
from tests.support.patches import write_patches
from tests.support.tissue_worker import one_of_two

TILES = Tiles(size=32, mpp=0.5)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("tissue"))
    write_patches(workspace.folder / "patches", 40)
    # A ResNet with 4% of the weights of ResNet-18, so that its checkpoints are quick.
    torch.manual_seed(0)
    weights = workspace.folder / "start.safetensors"
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), weights)
    start = {"name": "test_resnet", "weights": str(weights)}
    settings = {"epochs": 4, "decay_epochs": 3, "batch_size": 16, "precision": "float32"}
    tissue = Tissue.model_validate(
        {"patches": {"path": "patches", "mpp": 0.5}, "backbone": start, "training": settings}
    )
    with open_context(
        SimpleNamespace(tissue=tissue, tiles=TILES, code={}), workspace, ray=RayOnDemand()
    ) as context:
        job, _ = tissue_job(context)
    run_job(job)
    return job


def test_it_learns_and_slides_meet_the_very_network_that_was_tested(job):
    assert np.trace(job.record().confusion) >= 10, "of 12"
    trainer = TissueTrainer(job)
    state = safetensors.torch.load_file(job.model / TISSUE_FILE)
    first = trainer.network.backbone.body.conv1[0].weight.cpu()
    assert not torch.equal(first, state["conv1.0.weight"]), "all layers are trained"
    trainer.network.backbone.body.load_state_dict(state, strict=False)
    trainer.network.head.load_state_dict({n: state[f"tissue_head.{n}"] for n in ("weight", "bias")})
    trainer.network.eval()
    tiles = np.stack([read_patch(file, 0.5, TILES) for file in job.patches["file"][:9]])
    images = torch.tensor(tiles, device=trainer.device).permute(0, 3, 1, 2) / 255
    sorter = TissueSorter(TissueCard.read(job.model), job.model / TISSUE_FILE, exact=True)
    assert np.allclose(sorter(tiles), trainer._logits(images).softmax(1).detach().cpu(), atol=0.01)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's sums come in any order")
def test_an_interrupted_job_ends_with_the_same_weights(job, tmp_path):
    again = replace(job, folder=tmp_path)
    TissueTrainer(replace(again, settings=job.settings.model_copy(update={"epochs": 2}))).fit()
    run_job(again)
    assert TissueCard.read(again.model) == TissueCard.read(job.model)


def test_a_patch_is_cut_to_what_a_tile_covers(tmp_path):
    pixels = np.zeros((96, 96, 3), np.uint8)
    pixels[16:80, 16:48] = 200
    Image.fromarray(pixels).save(tmp_path / "a.png")
    finer = read_patch(tmp_path / "a.png", 0.25, TILES)
    assert np.array_equal(finer, pixels[16:80:2, 16:80:2])
    assert np.array_equal(read_patch(tmp_path / "a.png", 0.495, TILES), pixels[32:64, 32:64])
    with pytest.raises(InputError, match="is 10 µm across, and a tile 16"):
        read_patch(tmp_path / "a.png", 0.1, TILES)
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:90])
    with pytest.raises(InputError, match=r"a\.png cannot be read"):
        read_patch(tmp_path / "a.png", 0.25, TILES)


def test_augmentation_reaches_all_eight_symmetries_and_stays_in_range():
    torch.manual_seed(0)
    image = torch.rand(3, 8, 8)
    moved = augmentation._moved(image.expand(200, -1, -1, -1))
    for symmetry in (side.rot90(n, (1, 2)) for side in (image, image.flip(2)) for n in range(4)):
        assert ((moved - symmetry).abs().amax((1, 2, 3)) < 1e-4).any()
    changed = augmentation.augmented(image.expand(50, -1, -1, -1))
    assert 0 <= changed.min() <= changed.max() <= 1
    assert len(changed.mean((1, 2, 3)).unique()) == 50


def test_f1_is_averaged_over_the_classes_that_were_tested():
    scores = scores_of(np.array([[3, 1, 0], [0, 1, 1], [0, 0, 0]]))
    assert scores == pytest.approx({"accuracy": 4 / 6, "f1": (6 / 7 + 2 / 4) / 2})


@pytest.mark.long
def test_two_workers_end_with_the_same_network(job, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    short = replace(job, folder=tmp_path, settings=job.settings.model_copy(update={"epochs": 1}))
    torch.multiprocessing.spawn(one_of_two, (short,), nprocs=2)
    assert (tmp_path / "0.safetensors").read_bytes() == (tmp_path / "1.safetensors").read_bytes()
