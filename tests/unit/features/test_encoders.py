"""Each kind of encoder against its own library's way of running it. Weights come from the hub."""

import httpx2
import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from slidegate.errors import InputError
from slidegate.features.encoder import TileEncoder
from slidegate.features.networks import timm_body
from slidegate.features.presets import PRESETS
from slidegate.features.recipes import PinnedEncoder, pin_encoder
from tests.support.slides import tissue

TILES = np.stack([tissue(224, 224, seed=seed) for seed in range(2)])


def features(name, weights=None):
    return TileEncoder(*pin_encoder(name, weights), size=224, exact=True)(TILES)[0].float()


def normalised(mean, std):
    return ((torch.tensor(TILES) / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(
        0, 3, 1, 2
    )


@torch.no_grad()
def from_timm(name, **options):
    model = timm.create_model(name, **options).eval()
    return model, normalised(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])


def published(name, **options):
    """From the cache, so that timm asks the hub nothing."""
    file = {"file": str(pin_encoder(name)[1]), "custom_load": False}
    return from_timm(name, pretrained=True, pretrained_cfg_overlay=file, **options)


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs.detach(), rtol=2e-3, atol=2e-3)


def test_resnet50_is_cut_after_its_third_stage():
    model, pixels = published("resnet50.tv_in1k", features_only=True, out_indices=[3])
    assert_same(features("resnet50"), model(pixels)[0].mean((2, 3)))


@pytest.mark.parametrize(
    ("name", "timm_name"),
    [
        ("efficientnet_b0", "efficientnet_b0.ra_in1k"),
        ("resnet18.a1_in1k", "resnet18.a1_in1k"),
        ("hf-hub:timm/resnet18.a1_in1k", "resnet18.a1_in1k"),
    ],
)
def test_a_timm_model_gives_timms_features(name, timm_name):
    model, pixels = published(timm_name, num_classes=0)
    assert_same(features(name), model(pixels))


def test_local_weights_in_a_training_checkpoint_keep_their_architectures_normalisation(tmp_path):
    model, pixels = from_timm("vit_tiny_patch16_224", num_classes=0)
    assert model.pretrained_cfg["mean"] == (0.5, 0.5, 0.5)
    state = {f"module.{key}": value for key, value in model.state_dict().items()}
    torch.save({"state_dict": state, "epoch": 3}, tmp_path / "own.pth")
    assert_same(features("vit_tiny_patch16_224", tmp_path / "own.pth"), model(pixels))


def test_a_transformers_model_gives_its_class_token():
    import transformers

    ours = features("hf-hub:facebook/dinov2-small")
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small", local_files_only=True)
    assert_same(ours, model(normalised((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))).pooler_output)


def test_gated_weights_say_how_to_get_access(monkeypatch):
    def refuse(*_):
        answer = httpx2.Response(403, request=httpx2.Request("GET", "http://127.0.0.1"))
        raise huggingface_hub.errors.GatedRepoError("gated", response=answer)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    with pytest.raises(InputError, match=r"huggingface.co/MahmoodLab/UNI.*hf auth login"):
        pin_encoder("hf-hub:MahmoodLab/uni")


@pytest.mark.parametrize("name", ["uni3", "conch_v15", "virchow3"])
def test_another_generation_is_not_offered_in_place_of_a_name(name):
    with pytest.raises(InputError, match="There is no encoder") as caught:
        pin_encoder(name)
    assert f"Did you mean '{name[:3]}" not in str(caught.value)


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'virchow2'"):
        pin_encoder("virchov2")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda state: state.pop("layer1.0.conv1.weight"), "lacks layer1.0.conv1.weight"),
        (lambda state: state.update({"layer1.0.gamma": torch.ones(1)}), "has no place"),
        (lambda state: state.update({"conv1.weight": torch.ones(1)}), "other shapes"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, edit, message):
    edit(state := timm_body(PRESETS["resnet18"]).state_dict())
    safetensors.torch.save_file(state, tmp_path / "w.safetensors")
    with pytest.raises(InputError, match=message):
        features("resnet18", tmp_path / "w.safetensors")


def test_a_tile_size_that_the_model_cannot_take_is_refused(tmp_path):
    recipe = PRESETS["uni"].model_copy(
        update={"architecture": "vit_tiny_patch16_224", "input_size": None}
    )
    safetensors.torch.save_file(timm_body(recipe).state_dict(), tmp_path / "w.safetensors")
    pinned = PinnedEncoder(name="tiny", recipe=recipe, weights_sha256="")
    with pytest.raises(InputError, match="tiny takes no 100 px tiles"):
        TileEncoder(pinned, tmp_path / "w.safetensors", size=100, exact=True)


def test_the_eight_views_are_the_squares_symmetries(encoder):
    tile = TILES[0, :64, :64]
    turns = [np.rot90(tile, n) for n in range(4)]
    by_hand = encoder(np.stack([*turns, *map(np.fliplr, turns)]))[0]
    assert_same(encoder(tile[None].copy(), views=8)[:, 0], by_hand)
