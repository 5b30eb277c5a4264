"""The winners of a search. They alone are scored on test patients and external cohorts."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from slidegate.steps.context import Context
from slidegate.steps.results import Sweep
from slidegate.steps.sweep.ensembles import Ensemble, plan_sweep
from slidegate.study.variants import family_of


def winners(points: Mapping[str, Ensemble], kept: Collection[str] = ()) -> dict[str, Ensemble]:
    """Return each variant at its best point on internal validation, under its plain name.

    A point that is `kept` has won before, and stays the winner.
    """
    families: dict[str, list[Ensemble]] = {}
    for name, ensemble in points.items():
        families.setdefault(family_of(name), []).append(ensemble)

    def standing(point: Ensemble) -> tuple[bool, float]:
        return point.name in kept, point.validation_auroc if point.finished else -1

    return {
        name: replace(max(rivals, key=standing) if rivals[1:] else rivals[0], name=name)
        for name, rivals in families.items()
    }


def chosen(context: Context) -> dict[str, Ensemble]:
    """Return the variants as the last sweep chose them."""
    sweep = Sweep.read_if_whole(context.workspace)
    return winners(plan_sweep(context), sweep.points.values() if sweep else ())
