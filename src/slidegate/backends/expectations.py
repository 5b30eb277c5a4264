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
from slidegate.files import write_text
from slidegate.reports.pages import self_contained

_RESULT_FORMAT = {"result_format": "COMPLETE", "return_unexpected_index_query": False}


def run_suites(suites: Sequence[Suite], docs: Path) -> list[Finding]:
    """Validate each suite's table, and write the suite and its page into `docs`."""
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("cohorts").add_dataframe_asset("audit")
    definition = asset.add_batch_definition_whole_dataframe("all")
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
            if not result.success:
                offending = suite.table.iloc[result.result["unexpected_index_list"]]
                findings.append(check.finding(offending))
        write_text(docs / f"{suite.name}.json", json.dumps(expectations.to_json_dict(), indent=1))
        write_text(docs / f"{suite.name}.html", _data_docs(validation))
    return findings


def _expectations(suite: Suite) -> Any:
    configurations = [
        ExpectationConfiguration(
            type=f"expect_column_values_to_{check.expect.kind}",
            kwargs={"column": check.expect.column, **check.expect.arguments},
            meta={"check": number, "name": check.name},
            severity="critical" if check.severity == "error" else "warning",
        )
        for number, check in enumerate(suite.checks)
    ]
    return gx.ExpectationSuite(suite.name, expectations=configurations)


def _checked_columns(suite: Suite) -> pd.DataFrame:
    columns = list(dict.fromkeys(check.expect.column for check in suite.checks))
    table = suite.table[columns].reset_index(drop=True)
    for column in table.select_dtypes("str"):
        # Data Docs put values into their pages as they are.
        table[column] = table[column].map(html.escape, na_action="ignore").astype(object)
    return table


def _data_docs(validation: Any) -> str:
    validation.meta["run_id"] = gx.RunIdentifier("audit")
    for result in validation.results:
        for long_list in ("unexpected_index_list", "unexpected_list"):
            result.result.pop(long_list, None)
    document = ValidationResultsPageRenderer().render(validation)
    return self_contained(DefaultJinjaPageView().render(document, show_how_to_buttons=False))
