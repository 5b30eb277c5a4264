"""Runs the audit's suites with Great Expectations, and renders its Data Docs."""

import html
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.render.renderer import ValidationResultsPageRenderer
from great_expectations.render.view import DefaultJinjaPageView

from slidegate.cohorts.checks import Suite
from slidegate.cohorts.findings import Finding
from slidegate.reports.pages import self_contained
from slidegate.runtime.files import write_text

_CASES_SHOWN = 20
_RESULT_FORMAT = {"result_format": "COMPLETE", "return_unexpected_index_query": False}


def run_suites(suites: Sequence[Suite], docs: Path) -> list[Finding]:
    """Validate each suite's table, and write the suite and its page into `docs`."""
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("cohorts").add_dataframe_asset("audit")
    definition = asset.add_batch_definition_whole_dataframe("all")
    view = DefaultJinjaPageView()  # One for all suites: it compiles its templates once.
    findings = []
    for suite in suites:
        expectations = _expectations(suite)
        batch = definition.get_batch({"dataframe": _checked_columns(suite)})
        validation = batch.validate(expectations, result_format=_RESULT_FORMAT)
        results = {result.expectation_config.meta["check"]: result for result in validation.results}
        for number, check in enumerate(suite.checks):
            result = results[number]
            if "unexpected_count" not in result.result:
                raise RuntimeError(f"The check '{check.name}' did not run: {result.exception_info}")
            offending = result.result["unexpected_index_list"]
            if offending:
                findings.append(check.finding(suite.table.iloc[offending]))
            _show_cases(result, findings[-1].cases if offending else [])
        write_text(docs / f"{suite.name}.json", json.dumps(expectations.to_json_dict(), indent=1))
        write_text(docs / f"{suite.name}.html", _data_docs(validation, view))
    return findings


def _expectations(suite: Suite) -> Any:
    configurations = [
        ExpectationConfiguration(
            type=f"expect_column_values_to_{check.expect.kind}",
            kwargs={"column": check.expect.column, **check.expect.arguments},
            description=f"{check.severity.capitalize()} if found: {check.name}.",
            meta={"check": number},
            severity="critical" if check.severity == "error" else "warning",
        )
        for number, check in enumerate(suite.checks)
    ]
    return gx.ExpectationSuite(suite.name, expectations=configurations)


def _checked_columns(suite: Suite) -> pd.DataFrame:
    columns = list(dict.fromkeys(check.expect.column for check in suite.checks))
    table = suite.table[columns].reset_index(drop=True)
    return table.astype(dict.fromkeys(table.select_dtypes("str"), object))


def _show_cases(result: Any, cases: list[str]) -> None:
    """Have Data Docs list files and rows: the checked values are mostly just True or False."""
    counts = ("element_count", "unexpected_count", "unexpected_percent")
    result.result = {key: result.result[key] for key in counts}
    # Data Docs put these into their pages as they are.
    result.result["partial_unexpected_list"] = list(map(html.escape, cases[:_CASES_SHOWN]))


def _data_docs(validation: Any, view: Any) -> str:
    validation.meta["run_id"] = gx.RunIdentifier("audit")
    document = ValidationResultsPageRenderer().render(validation)
    return self_contained(view.render(document, show_how_to_buttons=False))
