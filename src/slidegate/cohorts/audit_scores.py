"""Checks on the numbers from which a scored task gets its class."""

from slidegate.cohorts.assembly import Assembly
from slidegate.cohorts.audit_rows import FIX_OR_MASK
from slidegate.cohorts.checks import Check, Suite, one_of

_MEASURE_CHECKS = [
    Check(
        "not a number",
        "error",
        one_of("readable", True),
        "'{value}' under '{column}' is not one number",
        FIX_OR_MASK,
    ),
    Check(
        "number out of range",
        "error",
        one_of("in_range", True),
        "'{value}' under '{column}' is not between 0 and {most:g}",
        FIX_OR_MASK,
    ),
    Check(
        "numbers on another scale",
        "error",
        one_of("is_share", False),
        "'{column}' holds {value}, on a scale that ends at {most:g}",
        "A spreadsheet stores 80% as 0.8: multiply by 100, and format the column as numbers. If "
        "the cell does mean 0.8%, write that as text. For an ordinal scale, define the task's own "
        "`score`.",
    ),
]
_TOTAL_CHECKS = [
    Check(
        "score against its factors",
        "error",
        one_of("product_agrees", True),
        "the {task} score of {patient_id} is {stated:g}, and its factors give {product}",
        FIX_OR_MASK,
    ),
    Check(
        "class against its score",
        "error",
        one_of("class_agrees", True),
        "{patient_id} is given as {task} {given}, and scored as {scored}",
        FIX_OR_MASK,
    ),
]


def score_suites(assembly: Assembly) -> list[Suite]:
    """Check that scores are numbers in range, and agree with their factors and classes."""
    return [
        Suite("numbers", assembly.measures, _MEASURE_CHECKS),
        Suite("scores", assembly.totals, _TOTAL_CHECKS),
    ]
