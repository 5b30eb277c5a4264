"""Refuses settings that would be accepted and then ignored.

These checks are for what users write. They are not part of the schema, which must go on opening
the settings that are stored with earlier runs and models.
"""

from collections.abc import Iterable, Iterator

from slidegate.study.base import Section
from slidegate.study.learning import Model
from slidegate.study.schema import Study

_OF_THE_DISENTANGLER = {"disentanglement", "disentanglement_form"}
_OF_M3C2 = _OF_THE_DISENTANGLER | {
    *("fusion", "pooling", "graph_alpha", "label_correlation", "confidence", "modulation"),
    "without",
}
_OF_LAYERS = {"width", "dropout"}
# Imported features are checked against the other keys of these sections.
_OF_EMBEDDING = {
    "tiles": {"tolerance", "min_tissue", "drop", "stain"},
    "encoder": {"weights", "precision"},
}


def keys_ignored_by(name: str, fusion: str = "disentangle") -> set[str]:
    """The keys of `model` that the model of this name does not read."""
    if name in {"logistic", "constant"}:
        return _OF_M3C2 | _OF_LAYERS
    if name != "m3c2":
        return _OF_M3C2 | {"penalty"}
    return {"penalty"} | (set() if fusion == "disentangle" else _OF_THE_DISENTANGLER)


def unused_settings(study: Study) -> Iterator[str]:
    """Yield a message for each setting that changes nothing.

    A key under `model` counts as used if an ablation that inherits it reads it.
    """
    models = {name: variant.model for name, variant in study.variants().items()}
    yield from unused_by_models(study.model, models.values())
    for name, overrides in study.ablations.items():
        model = models[name]
        for key in sorted(keys_ignored_by(model.name, model.fusion)):
            if f"model.{key}" in overrides:
                yield f"ablations.{name}: model.{key} changes nothing in {_described(model)}"
    if study.imports_features:
        for section, keys in _OF_EMBEDDING.items():
            for key in sorted(changed_keys(getattr(study, section)) & keys):
                yield f"{section}.{key} changes nothing in imported features. Remove it"
    if study.tissue and study.tissue.model and study.tissue.leave_out:
        yield "tissue.leave_out changes nothing in a classifier that is trained already. Remove it"


def unused_by_models(stated: Model, models: Iterable[Model]) -> Iterator[str]:
    """Yield a message for each key of `stated` that none of the models reads."""
    ignored = [keys_ignored_by(model.name, model.fusion) for model in models]
    for key in sorted(changed_keys(stated).intersection(*ignored)):
        yield f"model.{key} changes nothing in {_described(stated)}. Remove it"


def changed_keys(section: Section) -> set[str]:
    """The keys that are not at their default."""
    return set(section.model_dump(exclude_defaults=True))


def _described(model: Model) -> str:
    return f"m3c2 with fusion: {model.fusion}" if model.name == "m3c2" else model.name
