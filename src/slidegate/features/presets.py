"""The built-in encoders, and what is known of encoders by name."""

import re
from functools import cache
from typing import Any, Literal

from slidegate.study.base import Section
from slidegate.study.learning import Triple
from slidegate.study.user_code import Code


class Recipe(Section):
    """How an encoder's network is built, fed and read out."""

    repository: str
    """On the Hugging Face hub."""
    architecture: str
    library: Literal["timm", "transformers", "conch", "own"] = "timm"
    arguments: dict[str, Any] = {}
    mean: Triple = (0.485, 0.456, 0.406)
    std: Triple = (0.229, 0.224, 0.225)
    pooling: Literal["native", "third_stage", "token", "mean", "token_and_mean"] = "native"
    input_size: int | None = None
    """The side to which tiles are resized. None takes them as they are."""
    code: Code | None = None
    """The source of a user's own class."""
    shareable: bool = False
    """Whether a registered model may carry the weights."""


_SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}
_VIRCHOW = _SWIGLU | {"init_values": 1e-5, "mlp_ratio": 5.3375, "global_pool": ""}
_BIOPTIMUS = {"mean": (0.707223, 0.578729, 0.703617), "std": (0.211883, 0.230117, 0.177517)}
_HIBOU = {"mean": (0.7068, 0.5755, 0.722), "std": (0.195, 0.2316, 0.1816)}
_H_OPTIMUS = _BIOPTIMUS | {"arguments": {"init_values": 1e-5, "img_size": 224}}


def _transformer(repository: str, architecture: str, **settings: Any) -> Recipe:
    return Recipe(
        repository=repository, architecture=architecture, **{"input_size": 224} | settings
    )


def _configured(repository: str, architecture: str, **settings: Any) -> Recipe:
    """Its arguments are those of the config.json that is published with its weights."""
    return _transformer(repository, architecture, library="transformers", **settings)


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
    "uni": _transformer("MahmoodLab/UNI", "vit_large_patch16_224", arguments={"init_values": 1e-5}),
    "uni2-h": _transformer(
        "MahmoodLab/UNI2-h",
        "vit_giant_patch14_224",
        arguments=_SWIGLU
        | {"embed_dim": 1536, "depth": 24, "num_heads": 24, "mlp_ratio": 5.33334}
        | {"init_values": 1e-5, "reg_tokens": 8, "no_embed_class": True},
    ),
    "virchow": _transformer(
        "paige-ai/Virchow", "vit_huge_patch14_224", arguments=_VIRCHOW, pooling="token_and_mean"
    ),
    "virchow2": _transformer(
        "paige-ai/Virchow2",
        "vit_huge_patch14_224",
        arguments=_VIRCHOW | {"reg_tokens": 4},
        pooling="token_and_mean",
    ),
    "h-optimus-0": _transformer(
        "bioptimus/H-optimus-0", "vit_giant_patch14_reg4_dinov2", **_H_OPTIMUS
    ),
    "h-optimus-1": _transformer(
        "bioptimus/H-optimus-1", "vit_giant_patch14_reg4_dinov2", **_H_OPTIMUS
    ),
    "h0-mini": _transformer(
        "bioptimus/H0-mini",
        "vit_base_patch14_reg4_dinov2",
        arguments=_SWIGLU | {"img_size": 224, "mlp_ratio": 5.33334},
        pooling="token",
        **_BIOPTIMUS,
    ),
    "prov-gigapath": _transformer(
        "prov-gigapath/prov-gigapath",
        "vit_giant_patch14_dinov2",
        arguments={"img_size": 224, "patch_size": 16, "mlp_ratio": 5.33334},
    ),
    "phikon": _configured("owkin/phikon", "vit"),
    "phikon-v2": _configured("owkin/phikon-v2", "dinov2"),
    "midnight": _configured(
        "kaiko-ai/midnight", "dinov2", pooling="token_and_mean", mean=(0.5,) * 3, std=(0.5,) * 3
    ),
    "hibou-b": _configured("histai/hibou-b", "dinov2_with_registers", **_HIBOU),
    "hibou-l": _configured("histai/hibou-L", "dinov2_with_registers", **_HIBOU),
    "conch": _transformer(
        "MahmoodLab/CONCH",
        "conch",
        library="conch",
        input_size=448,
        mean=(0.48145466, 0.4578275, 0.40821073),
        std=(0.26862954, 0.26130258, 0.27577711),
    ),
}

# What TRIDENT, STAMP, CLAM and slide2vec call them, without punctuation.
_OTHER_NAMES = {
    "univ1": "uni",
    "uni2": "uni2-h",
    "univ2": "uni2-h",
    "gigapath": "prov-gigapath",
    "phikon2": "phikon-v2",
    "midnight12k": "midnight",
    "conchv1": "conch",
    "conchv15": "conch15",
    "resnet50trunc": "resnet50",
}
SLIDE_ENCODERS = {"titan", "prism", "chief", "cobra", "madeleine", "threads", "feather"}
"""These give one vector for a whole slide."""
PRETRAINED_ON = {
    "phikon": ["TCGA"],
    "phikon-v2": ["TCGA", "CPTAC", "GTEx"],
    "midnight": ["TCGA"],
    "h0-mini": ["TCGA"],
    "ctranspath": ["TCGA"],
}
"""The public collections whose slides an encoder saw, without their labels."""


@cache  # It is asked for each imported file.
def usual_name(name: str) -> str:
    """Return one name for an encoder, whichever tool or repository it is named after."""
    # Older releases of STAMP add a hash of their own code.
    key = _bare(re.sub(r"-[0-9a-f]{8}$", "", re.sub(r"^hf[-_]hub:", "", name)))
    names = {_bare(n): n for n in PRESETS} | _OTHER_NAMES
    names |= {_bare(p.repository): n for n, p in PRESETS.items() if not p.shareable}
    return names.get(key, key)


def _bare(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())
