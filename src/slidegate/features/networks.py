"""Builds an encoder's network from its recipe and its weights."""

import pickle
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from slidegate.errors import InputError, listing
from slidegate.features.presets import Recipe
from slidegate.study.running_code import blamed_on, class_of

# Where training scripts usually put the weights inside a checkpoint.
_WRAPPERS = ("state_dict", "model", "teacher")
_PREFIXES = ("module.", "backbone.", "visual.")
_INSIDE = ("embeddings.register_tokens", "encoder.", "layers.")
_OF_TOKENS = {"token", "mean", "token_and_mean"}


class TileNetwork(nn.Module):
    """Maps normalised tiles (B, 3, H, W) to features (B, D)."""

    def __init__(self, recipe: Recipe, weights: Path) -> None:
        super().__init__()
        self.recipe = recipe
        state = _read_weights(weights, unwrap=recipe.code is None)
        self.body: Any
        if recipe.library == "transformers":
            self.body, missing = _transformers_body(recipe, state)
        else:
            self.body = untrained_body(recipe)
            missing = _load(self.body, state, weights)
        if missing:
            raise InputError(f"{weights} lacks {listing(missing, 3)} of {recipe.architecture}.")
        self.eval().requires_grad_(False)

    def forward(self, tiles: Tensor) -> Tensor:
        recipe, size = self.recipe, self.recipe.input_size
        if size and size != tiles.shape[-1]:
            tiles = nn.functional.interpolate(
                tiles.float(), size, mode="bilinear", antialias=True
            ).to(tiles.dtype)
        output, reads_tokens = self._run(tiles), recipe.pooling in _OF_TOKENS
        if reads_tokens and output.ndim != 3:
            raise InputError(f"{recipe.architecture} gives no tokens. Remove `encoder.pooling`.")
        if reads_tokens and recipe.pooling != "mean" and not self._prefix_tokens:
            raise InputError(f"{recipe.architecture} has no class token. Use `pooling: mean`.")
        if reads_tokens:
            token, patches = output[:, 0], output[:, self._prefix_tokens :].mean(1)
            chosen = {"token": [token], "mean": [patches], "token_and_mean": [token, patches]}
            return torch.cat(chosen[recipe.pooling], dim=1)
        if recipe.library == "transformers":
            return output.mean((2, 3)) if output.ndim == 4 else output[:, 0]
        if output.ndim != 2:
            raise InputError(
                f"{recipe.architecture} gives the shape {tuple(output.shape)} for {len(tiles)} "
                "tiles, and not a row for each. If these are tokens, set `encoder.pooling`."
            )
        return output

    def _run(self, tiles: Tensor) -> Tensor:
        recipe = self.recipe
        if recipe.code:
            with blamed_on(recipe.code):
                return torch.as_tensor(self.body(tiles))
        if recipe.library == "transformers":
            return torch.as_tensor(self.body(pixel_values=tiles).last_hidden_state)
        before_pooling = recipe.library == "timm" and recipe.pooling in _OF_TOKENS
        return torch.as_tensor((self.body.forward_features if before_pooling else self.body)(tiles))

    @property
    def _prefix_tokens(self) -> int:
        """How many tokens stand for no patch: the class token, and any registers."""
        if self.recipe.library != "transformers":
            return int(getattr(self.body, "num_prefix_tokens", 1))
        has_registers = self.recipe.architecture == "dinov2_with_registers"
        registers = self.body.config.num_register_tokens if has_registers else 0
        return int(1 + registers + (self.recipe.architecture == "deit"))

    def save(self, path: Path) -> None:
        path.write_bytes(safetensors.torch.save(self.body.state_dict()))


def untrained_body(recipe: Recipe) -> nn.Module:
    """Build a network that does not come from transformers, with no weights loaded."""
    if recipe.code:
        build = class_of(recipe.code)
        with blamed_on(recipe.code):
            body: nn.Module = build(**recipe.arguments).float()
        return body
    try:
        if recipe.library == "conch":
            from slidegate.features.conch import ConchImages

            return ConchImages(**recipe.arguments)
        return timm_body(recipe)
    except (TypeError, AttributeError, KeyError, AssertionError) as error:
        raise InputError(
            f"{recipe.architecture} cannot be built with its `arguments`: {error}"
        ) from error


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
    # Registers or a layer scale that were left over would silently change the features.
    if spare := [key for key in report["unexpected_keys"] if key.startswith(_INSIDE)]:
        raise InputError(
            f"The weights hold {listing(spare, 3)}, for which the encoder has no place."
        )
    return body, [key for key in report["missing_keys"] if not key.startswith("pooler.")]


def _read_weights(path: Path, *, unwrap: bool) -> dict[str, Tensor]:
    state: Any
    try:
        if path.suffix == ".safetensors":
            state = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is not a safetensors file or a plain state dict.") from error
    state = next((state[key] for key in _WRAPPERS if isinstance(state.get(key), dict)), state)
    for prefix in _PREFIXES if unwrap else _PREFIXES[:1]:
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    return dict(state)
