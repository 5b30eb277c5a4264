"""The paths that only a GPU takes, each against the plain one."""

import numpy as np
import pytest
import safetensors.torch
import torch

from slidegate.features.encoder import TileEncoder
from slidegate.features.networks import timm_body
from slidegate.features.presets import PRESETS
from slidegate.features.recipes import PinnedEncoder
from slidegate.training.examples import Examples, HeldBag
from slidegate.training.loop import Trainer
from tests.support import bags

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
MODELS = ["m3c2", "multi_attention", "abmil", "clam", "transmil", "minet_max", "logistic"]


def trainer(name, **settings):
    sizes = [1, 300, 17, 64, 900, 5, 131, 40, 700, 2, 90]
    held = [HeldBag(bags.bag(size)) for size in sizes]
    examples = Examples(held, bags.labels(len(sizes)), np.arange(len(sizes)))
    return Trainer(bags.blueprint(name=name, width=64), bags.training(**settings), examples)


def gradients_of_an_epoch(own, epoch):
    found, parameters = [], list(own.classifier.parameters())

    def keep_without_updating():
        found.append(torch.nn.utils.parameters_to_vector([p.grad for p in parameters]))

    own.optimiser.step = keep_without_updating
    return own.run_epoch(epoch), found


@pytest.mark.parametrize("epoch", [0, 40])
@pytest.mark.parametrize("name", MODELS)
def test_replayed_bfloat16_passes_give_the_float32_losses_and_gradients(name, epoch):
    losses, gradients = gradients_of_an_epoch(trainer(name, precision="auto"), epoch)
    exact_losses, exact = gradients_of_an_epoch(trainer(name, precision="float32"), epoch)
    assert losses["loss"] == pytest.approx(exact_losses["loss"], rel=0.01)
    assert losses.get("confidence") == pytest.approx(exact_losses.get("confidence"), abs=0.02)
    for ours, theirs in zip(gradients, exact, strict=True):
        assert torch.cosine_similarity(ours, theirs, dim=0) > 0.98


def test_a_step_never_waits_for_the_gpu(monkeypatch):
    own = trainer("m3c2", precision="auto", averaging_epochs=2)
    own.run_epoch(0)
    update, steps = own._update, []

    def update_then_allow_the_epochs_log(step):
        update(step)
        steps.append(step)
        if len(steps) == own.steps_per_epoch:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(own, "_update", update_then_allow_the_epochs_log)
    torch.cuda.set_sync_debug_mode("error")
    try:
        own.run_epoch(0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert steps == [0, 1, 2]


@pytest.mark.parametrize("name", ["resnet50", "resnet18", "efficientnet_b0"])
def test_the_fused_float16_encoder_gives_the_float32_features(tmp_path, name):
    torch.manual_seed(0)
    body, weights = timm_body(PRESETS[name]), tmp_path / "weights.safetensors"
    for module in body.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.2, 0.6)
            torch.nn.init.uniform_(module.bias, -0.2, 0.2)
    safetensors.torch.save_file(body.state_dict(), weights)
    pinned = PinnedEncoder(name=name, recipe=PRESETS[name], weights_sha256="")
    tiles = np.random.default_rng(0).integers(256, size=(5, 96, 96, 3), dtype=np.uint8)
    fast, exact = (
        TileEncoder(pinned, weights, size=96, exact=e)(tiles).float() for e in (False, True)
    )
    assert (fast - exact).norm() < 0.01 * exact.norm()
