"""Checks that no mask picks its rows by their label."""

import pandas as pd

from slidegate.cohorts.assembly import Assembly
from slidegate.cohorts.checks import Check, Suite, none_of
from slidegate.cohorts.masks import MaskEffect
from slidegate.errors import listing
from slidegate.study.yaml_text import one_line


def mask_suite(assembly: Assembly) -> Suite:
    """Give each fault a check of its own, so that its remedy can spell out the lines to write."""
    rows, checks = [], []
    for number, effect in enumerate(assembly.mask_effects):
        lost = " and ".join(f"{count} {name}" for name, count in effect.lost.items())
        left = " and ".join(effect.left)
        rows.append((effect.cohort, number, effect.task, lost, left))
        one_class = len(effect.left) == 1
        check = Check(
            "mask leaves one class" if one_class else "mask removes a class",
            "error" if one_class else "warning",
            none_of("effect", number),
            "masking takes {task} from {lost} patients, and leaves the {left} ones",
            _remedy(effect),
        )
        checks.append(check)
    columns = ["file", "effect", "task", "lost", "left"]
    return Suite("masks", pd.DataFrame(rows, columns=columns), checks)


def _remedy(effect: MaskEffect) -> str:
    conditions = [
        ", ".join(f"{column}: {listing(values, 3)}" for column, values in mask.where.items())
        for mask in effect.masks
    ]
    entries = " and ".join(
        f"the {mask.task} entry that picks `{condition}`"
        for mask, condition in zip(effect.masks, conditions, strict=True)
    )
    reasons = {mask.task: mask.reason for mask in effect.masks}
    lines = [f"`- {one_line({'task': task, 'reason': why})}`" for task, why in reasons.items()]
    return (
        "A model would learn the label from whatever sets this cohort's slides apart. Mask the "
        f"task for the whole cohort: in study.yaml, under cohorts.{effect.cohort}.mask, replace "
        f"{entries} by {' and '.join(lines)}. Or delete the mask, and `join` a table that gives "
        "the true values."
    )
