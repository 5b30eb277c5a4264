"""The vocabulary of the audit: suites of checks on tables."""

from dataclasses import dataclass, field
from string import Formatter
from typing import Any

import pandas as pd

from slidegate.cohorts.findings import Finding, Severity
from slidegate.errors import listing


@dataclass(frozen=True)
class Expect:
    """A Great Expectations expectation on one column. Empty (null) cells always meet it."""

    kind: str
    column: str
    arguments: dict[str, Any] = field(default_factory=dict)


def between(column: str, low: float | None = None, high: float | None = None) -> Expect:
    return Expect("be_between", column, {"min_value": low, "max_value": high})


def one_of(column: str, *values: object) -> Expect:
    return Expect("be_in_set", column, {"value_set": list(values)})


def none_of(column: str, *values: object) -> Expect:
    return Expect("not_be_in_set", column, {"value_set": list(values)})


def unique(column: str) -> Expect:
    return Expect("be_unique", column)


@dataclass(frozen=True)
class Check:
    """One expectation on a table, and what to tell the user about the rows that fail it."""

    name: str
    severity: Severity
    expect: Expect
    case: str
    """Describes one offending row; {names} are the table's columns."""
    remedy: str

    def finding(self, offending: pd.DataFrame) -> Finding:
        """Describe the rows that failed this check."""
        named = {name for _, name, _, _ in Formatter().parse(self.case) if name}
        columns = offending.columns.intersection(["file", "row", *named])
        rows: dict[tuple[str, str], set[int]] = {}
        for record in offending[columns].to_dict("records"):
            numbers = rows.setdefault((record["file"], self.case.format_map(record)), set())
            if record.get("row"):
                numbers.add(int(record["row"]))
        return Finding(
            check=self.name,
            severity=self.severity,
            count=len(offending),
            cases=[f"{_place(file, at)}: {case}" for (file, case), at in rows.items()],
            remedy=self.remedy,
        )


@dataclass(frozen=True)
class Suite:
    """Checks on one table, which has a `file` column and, where it applies, a `row`."""

    name: str
    table: pd.DataFrame
    checks: list[Check]


def _place(file: str, rows: set[int]) -> str:
    if not rows:
        return file
    return f"{file} row{'s' * (len(rows) > 1)} {listing(sorted(rows), limit=3)}"
