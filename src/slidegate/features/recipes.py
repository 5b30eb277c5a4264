"""What an encoder's name stands for: architecture, weights, normalisation and pooling.

Presets resolve without importing torch, so that a run with nothing to embed stays quick.
"""

import json
import re
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from slidegate.errors import InputError, NotCachedError, SlidegateError
from slidegate.features.presets import PRESETS, Recipe, usual_name
from slidegate.runtime.files import file_digest
from slidegate.study.base import Section
from slidegate.study.learning import Encoder
from slidegate.study.user_code import Code

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_POOLINGS = {"class": "token", "mean": "mean", "class_and_mean": "token_and_mean"}


class PinnedEncoder(Section):
    name: str
    recipe: Recipe
    weights_sha256: str


def pin_encoder(
    encoder: Encoder | str,
    weights: Path | None = None,
    *,
    code: Code | None = None,
    digest: Callable[[Path, str], str] = file_digest,
    download: bool = True,
) -> tuple[PinnedEncoder, Path]:
    """Resolve an encoder and find its weights, which are downloaded once. `code` is a user's."""
    encoder = Encoder.model_validate(encoder)
    if weights and not weights.is_file():
        raise InputError(f"encoder.weights: there is no file {weights}.")
    if code:
        recipe = Recipe(repository="", architecture=code.name, library="own", code=code)
    else:
        recipe = _recipe_of(encoder.name, download)
    if recipe.library == "transformers" and not recipe.arguments:
        recipe = recipe.model_copy(update={"arguments": _config(recipe, weights, download)})
    weights = weights or published_weights(recipe, download=download)
    stated = encoder.model_dump(include={"mean", "std", "input_size"}, exclude_none=True)
    stated["arguments"] = recipe.arguments | encoder.arguments
    stated |= {"pooling": _POOLINGS[encoder.pooling]} if encoder.pooling else {}
    pinned = PinnedEncoder(
        name=encoder.name,
        recipe=recipe.model_copy(update=stated),
        weights_sha256=digest(weights, "sha256"),
    )
    return pinned, weights


def published_weights(recipe: Recipe, *, download: bool = True) -> Path:
    if not recipe.repository:
        raise InputError(
            f"The encoder {recipe.architecture} needs its weights as a file, so that they cannot "
            "change unseen. Give its saved state dict as `encoder.weights`."
        )
    return _hub_file(recipe.repository, *_WEIGHT_FILES, download=download)


def _config(recipe: Recipe, weights: Path | None, download: bool) -> dict[str, Any]:
    """A downloaded folder has it beside the weights."""
    path = weights.with_name("config.json") if weights else None
    if path is None or not path.is_file():
        path = _hub_file(recipe.repository, "config.json", download=download)
    config = json.loads(path.read_bytes())
    return {key: value for key, value in config.items() if key not in {"auto_map", "model_type"}}


def _recipe_of(name: str, download: bool = True) -> Recipe:
    # A foundation model needs its preset's settings, by whichever name it is asked for.
    if preset := PRESETS.get(usual_name(name)):
        return preset
    repository = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if "/" not in repository:
        return _timm_recipe(name)
    config = json.loads(_hub_file(repository, "config.json", download=download).read_bytes())
    if "architecture" in config:
        pooling = {"global_pool": config["global_pool"]} if config.get("global_pool") else {}
        published = config.get("pretrained_cfg", config)
        # Its position embedding has that size, whatever the architecture's default is.
        size = published["input_size"] if published.get("fixed_input_size") else None
        size = config.get("model_args", {}).get("img_size", size)
        size = size[-1] if isinstance(size, list) else size
        return Recipe(
            repository=repository,
            architecture=config["architecture"],
            arguments=pooling | ({"img_size": size} if size else {}) | config.get("model_args", {}),
            input_size=size,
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
        input_size=config.get("image_size") if config["model_type"] in {"vit", "deit"} else None,
        mean=processor["image_mean"],
        std=processor["image_std"],
    )


def _timm_recipe(name: str) -> Recipe:
    import timm

    known = timm.list_pretrained()
    if name not in known and not timm.models.is_model_pretrained(name):
        # A name with another number is another model, as uni2 is to uni.
        alike = [n for n in (*PRESETS, *known) if _numbers(n) == _numbers(name)]
        hint = (
            f"Did you mean '{near[0]}'? "
            if (near := get_close_matches(name.lower(), alike, 1))
            else ""
        )
        raise InputError(f"There is no encoder '{name}'. {hint}Built in are {', '.join(PRESETS)}.")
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


def _numbers(name: str) -> list[str]:
    return re.findall(r"\d+", name)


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
