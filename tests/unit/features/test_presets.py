"""The pathology encoders, whose weights are gated. Their facts are from their model cards."""

import json

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers

from slidegate.errors import InputError
from slidegate.features import networks, recipes
from slidegate.features.encoder import TileEncoder
from slidegate.features.presets import PRESETS, usual_name
from slidegate.features.recipes import pin_encoder
from slidegate.study.learning import Encoder
from slidegate.study.user_code import read_code

TILES = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)
# Millions of weights, values for each tile, and the shapes of some tensors.
TIMM = {
    "uni": (303, 1024, {"pos_embed": (1, 197, 1024), "blocks.23.ls2.gamma": (1024,)}),
    "uni2-h": (681, 1536, {"pos_embed": (1, 256, 1536), "reg_token": (1, 8, 1536)}),
    "virchow": (631, 2560, {"pos_embed": (1, 257, 1280), "blocks.31.mlp.fc1.weight": (6832, 1280)}),
    "virchow2": (631, 2560, {"pos_embed": (1, 261, 1280), "reg_token": (1, 4, 1280)}),
    "h-optimus-0": (1135, 1536, {"pos_embed": (1, 256, 1536), "reg_token": (1, 4, 1536)}),
    "h-optimus-1": (1135, 1536, {"blocks.39.mlp.fc1.weight": (8192, 1536)}),
    "h0-mini": (86, 768, {"reg_token": (1, 4, 768), "blocks.11.mlp.fc2.weight": (768, 2048)}),
    "prov-gigapath": (1135, 1536, {"pos_embed": (1, 197, 1536), "blocks.39.ls1.gamma": (1536,)}),
    "conch": (
        88,
        512,
        {"trunk.pos_embed": (1, 785, 768), "attn_pool_contrast.attn.k_proj_weight": (512, 768)},
    ),
}
BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "image_size": 224}
LARGE = BASE | {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16}
GIANT = {"hidden_size": 1536, "num_hidden_layers": 40, "num_attention_heads": 24, "image_size": 518}
HIBOU = {"patch_size": 14, "num_register_tokens": 4, "use_swiglu_ffn": True}
TRANSFORMERS = {
    "phikon": (86, 768, BASE | {"patch_size": 16}),
    "phikon-v2": (303, 1024, LARGE | {"patch_size": 16}),
    "midnight": (1136, 3072, GIANT | {"patch_size": 14, "use_swiglu_ffn": True}),
    "hibou-b": (86, 768, BASE | HIBOU),
    "hibou-l": (304, 1024, LARGE | HIBOU),
}


def embedded(encoder, weights, **options):
    pinned, _ = pin_encoder(Encoder.model_validate(encoder), weights, **options)
    return TileEncoder(pinned, weights, size=64, exact=True)(TILES)[0].float()


def normalised(mean, std, size=64):
    pixels = (torch.tensor(TILES) / 255 - torch.tensor(mean)) / torch.tensor(std)
    return torch.nn.functional.interpolate(pixels.permute(0, 3, 1, 2), size, mode="bilinear")


def test_every_preset_is_checked():
    assert {*TIMM, *TRANSFORMERS} == {name for name, p in PRESETS.items() if not p.shareable}


@pytest.mark.parametrize("name", [*TIMM, *TRANSFORMERS])
def test_a_preset_has_its_published_tensors_and_number_of_values(monkeypatch, name):
    millions, width, facts = (TIMM | TRANSFORMERS)[name]

    def without_weights(recipe, _):
        config = transformers.CONFIG_MAPPING[recipe.architecture].from_dict(facts)
        return transformers.MODEL_MAPPING[type(config)](config), []

    monkeypatch.setattr(networks, "_read_weights", lambda *_, **__: {})
    monkeypatch.setattr(networks, "_load", lambda *_: [])
    monkeypatch.setattr(networks, "_transformers_body", without_weights)
    with torch.device("meta"):
        network = networks.TileNetwork(PRESETS[name], None)
        assert network(torch.empty(1, 3, 256, 256)).shape == (1, width)
    shapes = {key: tuple(value.shape) for key, value in network.body.state_dict().items()}
    assert round(sum(map(np.prod, shapes.values())) / 1e6) == millions
    assert name in TRANSFORMERS or facts.items() <= shapes.items()


@pytest.mark.parametrize(
    "names",
    [
        ("uni2-h", "uni_v2", "uni2", "UNI2-h", "hf-hub:MahmoodLab/UNI2-h", "uni2-8f3c1a2b"),
        ("uni", "uni_v1"),
        ("h-optimus-1", "hoptimus1", "h_optimus_1"),
        ("prov-gigapath", "gigapath"),
        ("conch15", "conch_v15", "conch1_5"),
    ],
)
def test_each_tools_name_for_an_encoder_is_one_name(names):
    assert set(map(usual_name, names)) == {names[0]}


def test_hibou_is_loaded_without_its_own_code_and_with_its_registers(tmp_path):
    small = HIBOU | {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.Dinov2WithRegistersModel(transformers.Dinov2WithRegistersConfig(**small))
    torch.nn.init.normal_(model.embeddings.register_tokens)
    model.eval().save_pretrained(tmp_path)
    config = small | {"model_type": "dinov2", "auto_map": {"AutoModel": "remote.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    preset, weights = PRESETS["hibou-b"], tmp_path / "model.safetensors"
    tokens = model(normalised(preset.mean, preset.std, 224)).last_hidden_state.detach()
    both = embedded({"name": "hibou-b", "pooling": "class_and_mean"}, weights)
    assert torch.allclose(both, torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], 1), atol=5e-3)
    with pytest.raises(InputError, match="register_tokens"):
        embedded("phikon-v2", weights)


@pytest.mark.long
def test_conch_is_read_from_the_checkpoint_that_also_holds_its_text_side(tmp_path):
    state = {
        f"visual.{k}": v for k, v in networks.untrained_body(PRESETS["conch"]).state_dict().items()
    }
    state |= {"visual.proj_contrast": torch.ones(1), "text.ln_final.bias": torch.ones(1)}
    torch.save(state, tmp_path / "pytorch_model.bin")
    assert embedded("conch_v1", tmp_path / "pytorch_model.bin").shape == (2, 512)


def test_a_study_gives_an_encoders_arguments_pooling_and_normalisation(tmp_path):
    model = timm.create_model("vit_tiny_patch16_224", depth=2, num_classes=0, dynamic_img_size=True)
    safetensors.torch.save_file(model.eval().state_dict(), tmp_path / "w.safetensors")
    pixels = {"mean": (0.1, 0.2, 0.3), "std": (0.4, 0.5, 0.6)}
    encoder = {"name": "vit_tiny_patch16_224", "arguments": {"depth": "2"}, "pooling": "mean"}
    expected = model.forward_features(normalised(**pixels))[:, 1:].mean(1)
    assert torch.allclose(
        embedded(encoder | pixels, tmp_path / "w.safetensors"), expected, atol=5e-3
    )
    with pytest.raises(InputError, match="gives no tokens"):
        embedded({"name": "resnet18", "pooling": "class"}, pin_encoder("resnet18")[1])


def test_a_hub_models_input_size_is_honoured(tmp_path, monkeypatch):
    model = timm.create_model("vit_tiny_patch16_224", depth=1, img_size=96, num_classes=0).eval()
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    pixels = {"mean": (0.5,) * 3, "std": (0.5,) * 3}
    config = {"architecture": "vit_tiny_patch16_224", "model_args": {"depth": 1}}
    config["pretrained_cfg"] = pixels | {"input_size": [3, 96, 96], "fixed_input_size": True}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(recipes, "_hub_file", lambda _, name, *__, **___: tmp_path / name)
    found = embedded("hf-hub:a-lab/model", tmp_path / "model.safetensors")
    assert torch.allclose(found, model(normalised(**pixels, size=96)), atol=5e-3)


def test_a_users_own_encoder_needs_its_weights_and_has_its_code_in_its_key(tmp_path):
    (tmp_path / "own.py").write_text(
        "import torch\n"
        "class Own(torch.nn.Linear):\n"
        "    def __init__(self, width): super().__init__(3, width)\n"
        "    def forward(self, tiles): return super().forward(tiles.mean((2, 3)))\n"
    )
    encoder, layer = {"name": "own.py:Own", "arguments": {"width": "5"}}, torch.nn.Linear(3, 5)
    torch.save(layer.state_dict(), tmp_path / "own.pt")
    code = read_code(encoder["name"], tmp_path)
    expected = layer(normalised((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)).mean((2, 3)))
    assert torch.allclose(embedded(encoder, tmp_path / "own.pt", code=code), expected, atol=5e-3)
    assert pin_encoder("own.py:Own", tmp_path / "own.pt", code=code)[0].recipe.code == code
    with pytest.raises(InputError, match="needs its weights as a file"):
        pin_encoder("own.py:Own", code=code)
