"""A study's variants: its own settings and each ablation's, at every point of its search."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from slidegate.study.base import Section, problems_of
from slidegate.study.learning import Encoder, Model, Training, keys_ignored_by
from slidegate.study.overrides import flattened, with_value
from slidegate.study.tiles import Tiles

FULL = "full"
"""The name of the variant that has the study's settings, with no ablation applied."""
OF_ONE_NETWORK = {
    "model": {"arguments"},
    "encoder": {"arguments", "weights", "pooling", "mean", "std", "input_size"},
}
"""The keys that do not carry over to a network of another name."""
_MOST_POINTS = 200


def _grid(given: Any) -> Any:
    if not isinstance(given, dict):
        raise ValueError("write it as `search: {training.learning_rate: [0.0001, 0.0003]}`")
    grid = {key: v if isinstance(v, list) else [v] for key, v in flattened(given)}
    if (points := math.prod(map(len, grid.values()))) > _MOST_POINTS:
        raise ValueError(f"its grid has {points:,} points, and the limit is {_MOST_POINTS}")
    return grid


Grid = Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], BeforeValidator(_grid)]


class Variant(Section):
    """The sections that an ablation or a search can change."""

    tiles: Tiles
    encoder: Encoder
    model: Model
    training: Training

    def reads(self, key: str) -> bool:
        """Return whether the setting with this dotted key has any effect on it."""
        section, name, *_ = [*key.split("."), ""]
        if section == "model":
            return name not in keys_ignored_by(self.model.name, self.model.fusion)
        return self.model.reads_slides or section not in {"tiles", "encoder"}


def variants_of(
    base: dict[str, Any], ablations: Mapping[str, Mapping[str, Any]], grid: Mapping[str, list[Any]]
) -> dict[str, Variant]:
    """A point is named after its family, as in "full (width 128)". An ablation's own keys stay."""
    variants: dict[str, Variant] = {}
    for family, overrides in ablations.items():
        fixed = [
            *overrides,
            *(f"{s}.{k}" for s in _replaced(base, overrides) for k in OF_ONE_NETWORK[s]),
        ]
        free = [key for key in grid if not any(_overlap(key, other) for other in fixed)]
        where = f"ablations.{family}"
        _changed(base, overrides, where)
        for values in product(*(grid[key] for key in free)):
            point = dict(zip(free, values, strict=True))
            variant = _changed(base, {**overrides, **point}, "search" if point else where)
            used = {key: value for key, value in point.items() if variant.reads(key)}
            words = ", ".join(f"{_short(key)} {_shown(value)}" for key, value in used.items())
            variants.setdefault(family + f" ({words})" * bool(used), variant)
    return variants


def family_of(name: str) -> str:
    """Return `full` or the ablation, for the name of one of its points."""
    return name.partition(" ")[0]


def _changed(base: dict[str, Any], overrides: Mapping[str, Any], where: str) -> Variant:
    settings = base
    for section in _replaced(base, overrides):
        own = {
            key: value for key, value in base[section].items() if key not in OF_ONE_NETWORK[section]
        }
        settings = settings | {section: own}
    try:
        for key, value in overrides.items():
            settings = with_value(settings, key, value)
        return Variant.model_validate(settings)
    except ValidationError as error:
        raise ValueError(f"{where}: {'; '.join(problems_of(error))}") from None


def _replaced(base: dict[str, Any], overrides: Mapping[str, Any]) -> list[str]:
    """The sections whose network the overrides exchange for another."""
    names = {section: base[section]["name"] for section in ("model", "encoder")}
    return [s for s, name in names.items() if overrides.get(f"{s}.name", name) != name]


def _overlap(first: str, second: str) -> bool:
    return f"{first}.".startswith(f"{second}.") or f"{second}.".startswith(f"{first}.")


def _short(key: str) -> str:
    return key.removesuffix(".name").removeprefix("training.").removeprefix("model.")


def _shown(value: Any) -> str:
    return "+".join(map(_shown, value)) if isinstance(value, list) else str(value)
