"""Tries a user's own models on made-up bags, before hours are spent on embedding."""

from slidegate.models.catalogue import MODELS
from slidegate.steps import demands
from slidegate.steps.context import Context
from slidegate.steps.embed.feature_sets import FeatureSet, feature_sets
from slidegate.steps.embed.slide_jobs import extractors_of
from slidegate.study.schema import Study
from slidegate.study.variants import Variant


def try_own_models(context: Context) -> None:
    """Raise an `InputError` if one cannot be built, or returns the wrong shapes."""
    study, sets = context.study, feature_sets(context)
    jobs = {
        (variant.model.model_dump_json(), sets[name].key): (study, variant, sets[name])
        for name, variant in study.variants().items()
        if variant.model.name not in MODELS and sets[name].extraction
    }
    if jobs and demands.embed(context).lacking["bags"]:  # Otherwise training says it as soon.
        context.ray.cluster()  # The encoder, which gives the number of features, needs a worker.
        list(context.ray.map(_try, list(jobs.values())))


def _try(job: tuple[Study, Variant, FeatureSet]) -> None:
    from slidegate.models.interface import Blueprint  # Only the workers need torch.
    from slidegate.models.users import require_sound

    study, variant, features = job
    blueprint = Blueprint(
        scheme=study.labels,
        settings=variant.model,
        features=extractors_of((features,))[0].encoder.width,
        context=variant.model.magnification == "both" and variant.tiles.context_ratio > 1,
        code=study.code[variant.model.name],
    )
    require_sound(blueprint)
