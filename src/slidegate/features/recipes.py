"""What an encoder's name stands for: architecture, weights, normalisation and pooling.

Presets resolve without importing torch, so that a run with nothing to embed stays quick.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from slidegate.errors import InputError, NotCachedError, SlidegateError, suggest
from slidegate.runtime.files import file_digest
from slidegate.study.base import Section

Triple = tuple[float, float, float]


class Recipe(Section):
    repository: str
    """On the Hugging Face hub."""
    architecture: str
    library: Literal["timm", "transformers"] = "timm"
    arguments: dict[str, Any] = {}
    mean: Triple = (0.485, 0.456, 0.406)
    std: Triple = (0.229, 0.224, 0.225)
    pooling: Literal["native", "third_stage", "token_and_mean"] = "native"
    shareable: bool = False
    """Whether a registered model may carry the weights."""


class PinnedEncoder(Section):
    name: str
    recipe: Recipe
    weights_sha256: str


PRESETS = {
    "resnet50": Recipe(
        repository="timm/resnet50.tv_in1k",
        architecture="resnet50",
        pooling="third_stage",
        shareable=True,
    ),
    "resnet18": Recipe(repository="timm/resnet18.a1_in1k", architecture="resnet18", shareable=True),
    "efficientnet_b0": Recipe(
        repository="timm/efficientnet_b0.ra_in1k", architecture="efficientnet_b0", shareable=True
    ),
    "uni": Recipe(
        repository="MahmoodLab/UNI",
        architecture="vit_large_patch16_224",
        arguments={"init_values": 1e-5, "dynamic_img_size": True},
    ),
    "virchow2": Recipe(
        repository="paige-ai/Virchow2",
        architecture="vit_huge_patch14_224",
        arguments={
            "init_values": 1e-5,
            "reg_tokens": 4,
            "mlp_ratio": 5.3375,
            "mlp_layer": "SwiGLUPacked",
            "act_layer": "silu",
            "global_pool": "",
            "dynamic_img_size": True,
        },
        pooling="token_and_mean",
    ),
    "h-optimus-0": Recipe(
        repository="bioptimus/H-optimus-0",
        architecture="vit_giant_patch14_reg4_dinov2",
        arguments={"init_values": 1e-5, "img_size": 224},
        mean=(0.707223, 0.578729, 0.703617),
        std=(0.211883, 0.230117, 0.177517),
    ),
}
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def pin_encoder(
    name: str,
    weights: Path | None = None,
    *,
    digest: Callable[[Path, str], str] = file_digest,
    download: bool = True,
) -> tuple[PinnedEncoder, Path]:
    """Resolve a name and find its weights, which are downloaded once."""
    recipe = _recipe_of(name, download)
    if weights is None:
        weights = _hub_file(recipe.repository, *_WEIGHT_FILES, download=download)
    elif not weights.is_file():
        raise InputError(f"encoder.weights: there is no file {weights}.")
    return PinnedEncoder(
        name=name, recipe=recipe, weights_sha256=digest(weights, "sha256")
    ), weights


def published_weights(recipe: Recipe) -> Path:
    return _hub_file(recipe.repository, *_WEIGHT_FILES)


def _recipe_of(name: str, download: bool = True) -> Recipe:
    repository = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    for preset_name, preset in PRESETS.items():
        # A foundation model needs its preset's settings, by whichever name it is asked for.
        by_repository = not preset.shareable and repository.lower() == preset.repository.lower()
        if name.lower() == preset_name or by_repository:
            return preset
    if "/" not in repository:
        return _timm_recipe(name)
    config = json.loads(_hub_file(repository, "config.json", download=download).read_bytes())
    if "architecture" in config:
        pooling = {"global_pool": config["global_pool"]} if config.get("global_pool") else {}
        published = config.get("pretrained_cfg", config)
        return Recipe(
            repository=repository,
            architecture=config["architecture"],
            arguments=pooling | config.get("model_args", {}),
            mean=published["mean"],
            std=published["std"],
            shareable=repository.startswith("timm/"),
        )
    if "model_type" not in config or "auto_map" in config:
        raise InputError(f"{repository} is not a plain timm or transformers model.")
    processor = json.loads(
        _hub_file(repository, "preprocessor_config.json", download=download).read_bytes()
    )
    return Recipe(
        repository=repository,
        library="transformers",
        architecture=config["model_type"],
        arguments=config,
        mean=processor["image_mean"],
        std=processor["image_std"],
    )


def _timm_recipe(name: str) -> Recipe:
    import timm

    known = timm.list_pretrained()
    if name not in known and not timm.models.is_model_pretrained(name):
        raise InputError(f"There is no encoder '{name}'. {suggest(name, [*PRESETS, *known])}")
    published = timm.models.get_pretrained_cfg(name)
    architecture = name.split(".")[0]
    repository = published.hf_hub_id or "timm/"
    return Recipe(
        repository=f"timm/{architecture}.{published.tag}" if repository == "timm/" else repository,
        architecture=architecture if published.tag is None else f"{architecture}.{published.tag}",
        mean=published.mean,
        std=published.std,
        shareable=repository.startswith("timm/"),
    )


def _hub_file(repository: str, *names: str, download: bool = True) -> Path:
    """Return the first of these files that the repository has. The cache is asked first."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        for name in names:
            if isinstance(cached := try_to_load_from_cache(repository, name), str):
                return Path(cached)
        if not download:
            raise NotCachedError(f"{repository} has yet to be downloaded")
        for name in names:
            try:
                return Path(hf_hub_download(repository, name))
            except errors.RemoteEntryNotFoundError:
                continue
    except errors.GatedRepoError as error:
        raise InputError(
            f"The weights of {repository} are gated. Ask for access at "
            f"https://huggingface.co/{repository}, then run `hf auth login` or set HF_TOKEN. "
            "If you have the file, give it as `encoder.weights`."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            f"The Hugging Face hub has no model {repository}, or it is private to another account."
        ) from error
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
        raise SlidegateError(
            f"{repository} is not cached, and the Hugging Face hub did not give it. Run once with "
            "a connection, or give a local file as `encoder.weights`."
        ) from error
    raise InputError(f"{repository} has no {' or '.join(names)}.")
