"""Refuses settings that would be accepted and then ignored.

These checks are for what users write. They are not part of the schema, which must go on opening
the settings that are stored with earlier runs and models.
"""

from collections.abc import Iterable, Iterator

from slidegate.study.base import Section
from slidegate.study.learning import Model, keys_ignored_by
from slidegate.study.schema import Study
from slidegate.study.variants import family_of

# Imported features are checked against the other keys of these sections.
_OF_EMBEDDING = {
    "tiles": {"tolerance", "min_tissue", "drop", "stain"},
    "encoder": {"weights", "precision", "arguments", "pooling", "mean", "std", "input_size"},
}


def unused_settings(study: Study) -> Iterator[str]:
    """Yield a message for each setting that changes nothing.

    A key under `model` counts as used if an ablation that inherits it reads it.
    """
    variants = study.variants()
    yield from unused_by_models(study.model, [variant.model for variant in variants.values()])
    for name, overrides in study.ablations.items():
        points = [variant for point, variant in variants.items() if family_of(point) == name]
        for key in overrides:
            if key.startswith("model.") and not any(point.reads(key) for point in points):
                yield f"ablations.{name}: {key} changes nothing in {_described(points[0].model)}"
    for key in study.search:
        if not any(variant.reads(key) for variant in variants.values()):
            yield f"search: {key} changes nothing in {_described(study.model)}. Remove it"
    ignored = {"folds", "test"} if study.split.is_given else {"unlisted"}
    for key in sorted(changed_keys(study.split) & ignored):
        given = "your own split" if study.split.is_given else "a split that Slidegate makes"
        yield f"split.{key} changes nothing in {given}. Remove it"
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
