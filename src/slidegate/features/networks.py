"""Builds an encoder's network from its recipe and its weights."""

import pickle
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from slidegate.errors import InputError, listing
from slidegate.features.recipes import Recipe

# Where training scripts usually put the weights inside a checkpoint.
_WRAPPERS = ("state_dict", "model", "teacher")
_PREFIXES = ("module.", "backbone.")


class TileNetwork(nn.Module):
    """Maps normalised tiles (B, 3, H, W) to features (B, D)."""

    def __init__(self, recipe: Recipe, weights: Path) -> None:
        super().__init__()
        self.recipe = recipe
        state = _read_weights(weights)
        self.body: Any
        if recipe.library == "timm":
            self.body = timm_body(recipe)
            missing = _load(self.body, state, weights)
        else:
            self.body, missing = _transformers_body(recipe, state)
        if missing:
            raise InputError(f"{weights} lacks {listing(missing, 3)} of {recipe.architecture}.")
        self.eval().requires_grad_(False)

    def forward(self, tiles: Tensor) -> Tensor:
        if self.recipe.library == "transformers":
            hidden: Tensor = self.body(pixel_values=tiles).last_hidden_state
            return hidden.mean((2, 3)) if hidden.ndim == 4 else hidden[:, 0]
        output: Tensor = self.body(tiles)
        if self.recipe.pooling == "token_and_mean":
            patches = output[:, self.body.num_prefix_tokens :]
            return torch.cat([output[:, 0], patches.mean(1)], dim=1)
        return output

    def save(self, path: Path) -> None:
        path.write_bytes(safetensors.torch.save(self.body.state_dict()))


def timm_body(recipe: Recipe) -> nn.Module:
    """Build a recipe's timm network, with no classification layer and no weights loaded."""
    import timm

    arguments = recipe.arguments | {"num_classes": 0}
    if isinstance(layer := arguments.get("mlp_layer"), str):
        arguments["mlp_layer"] = getattr(timm.layers, layer)
    if isinstance(activation := arguments.get("act_layer"), str):
        arguments["act_layer"] = timm.layers.get_act_layer(activation)
    if timm.models.is_model_in_modules(recipe.architecture, ["vision_transformer"]):
        arguments.setdefault("dynamic_img_size", True)
    body: nn.Module = timm.create_model(recipe.architecture, **arguments)
    if recipe.pooling == "third_stage":
        body.layer4 = nn.Identity()
    return body


def _load(body: nn.Module, state: dict[str, Tensor], origin: Path) -> list[str]:
    try:
        result = body.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise InputError(f"{origin} holds weights of other shapes than the encoder's.") from error
    # A part left over inside the blocks, such as a layer scale, would silently change the features.
    parts = {key.split(".")[0] for key in body.state_dict()} - {"head"}
    if spare := [key for key in result.unexpected_keys if key.split(".")[0] in parts]:
        raise InputError(f"{origin} holds {listing(spare, 3)}, for which the encoder has no place.")
    return [key for key in result.missing_keys if not key.endswith("num_batches_tracked")]


def _transformers_body(recipe: Recipe, state: dict[str, Tensor]) -> tuple[nn.Module, list[str]]:
    import transformers

    if recipe.architecture not in {"vit", "deit", "dinov2", "dinov2_with_registers", "resnet"}:
        raise InputError(
            f"{recipe.repository} is a '{recipe.architecture}' model, whose pooling we do not "
            "know. From transformers, ViT, DeiT, DINOv2 and ResNet models are supported."
        )
    config = transformers.CONFIG_MAPPING[recipe.architecture].from_dict(dict(recipe.arguments))
    body, report = transformers.MODEL_MAPPING[type(config)].from_pretrained(
        None, config=config, state_dict=state, dtype=torch.float32, output_loading_info=True
    )
    return body, [key for key in report["missing_keys"] if not key.startswith("pooler.")]


def _read_weights(path: Path) -> dict[str, Tensor]:
    state: Any
    try:
        if path.suffix == ".safetensors":
            state = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is not a safetensors file or a plain state dict.") from error
    state = next((state[key] for key in _WRAPPERS if isinstance(state.get(key), dict)), state)
    for prefix in _PREFIXES:
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    return dict(state)
