"""What MLflow shows in a browser, beside the report. The candidate is not the study's own model."""

import json

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium_page
from tests.support.feature_study import FeatureStudy
from tests.support.mlflow_pages import mlflow_pages
from tests.support.studies import registry, runs_of

pytestmark = pytest.mark.long
MODELS = {"full": "abmil", "linear": "logistic", "constant": "constant"}


@pytest.fixture(scope="module")
def study(tmp_path_factory, ray_address):
    """Version 1 is a hardly trained ABMIL. Version 2 is the logistic ablation."""
    study = FeatureStudy(tmp_path_factory.mktemp("pages"), signal=3)
    study.settings |= {"model": {"name": "abmil", "width": 32}, "split": {"folds": 2}}
    study.settings["training"] = {"epochs": 1, "learning_rate": 1e-5}
    study.run()
    study.opened().promote(force="It is the first.")
    study.reports = [reported(study)["full"]]
    study.settings["ablations"] = {
        name: {"model.name": MODELS[name]} for name in ("linear", "constant")
    }
    gate = study.run()
    assert (gate.candidate, gate.champion) == ("linear", 2)
    study.reports.append(reported(study)["linear"])
    return study


@pytest.fixture(scope="module")
def link(study):
    with mlflow_pages(study.folder) as printed:
        yield printed


@pytest.fixture(scope="module")
def page():
    with chromium_page() as opened:
        opened.set_viewport_size({"width": 2400, "height": 1600})
        opened.set_default_timeout(60_000)
        yield opened


def reported(study):
    """Each variant's figures in the report, under MLflow's names."""
    table = pd.read_csv(study.folder / "reports/comparison/metrics.csv")
    table = table[table["class"].isna() & table["within"].isna() & (table["level"] == "patient")]
    sweep = json.loads((study.folder / "reports/sweep.json").read_text())
    figures = {name: {"best/validation/auroc": v} for name, v in sweep["validation_auroc"].items()}
    for row in table[table["metric"].isin(["auroc", "balanced_accuracy"])].itertuples():
        prefix = "external/external" if row.cohort == "external" else "test"
        figures[row.variant][f"{prefix}/lmp1_{row.metric}"] = row.value
        figures[row.variant] |= {f"{prefix}/auroc": row.value} if row.metric == "auroc" else {}
    return figures


def rows_at(page, address):
    """The rows of a page's tables, by their first cell."""
    page.goto("about:blank")
    page.goto(address)
    page.get_by_role("row").filter(has_text="external/external/auroc").wait_for()
    rows = page.get_by_role("row").evaluate_all(
        "rows => rows.map(row => [...row.children].map(cell => cell.textContent.trim()))"
    )
    return {row[0]: [cell.strip('"') for cell in row[1:]] for row in rows if row}


def assert_same_figures(shown, reports):
    figures = {n: list(map(float, cells[: len(reports)])) for n, cells in shown.items() if "/" in n}
    assert figures.keys() == reports[0].keys()
    for name, values in figures.items():
        assert values == pytest.approx([report[name] for report in reports], abs=5.1e-4)


def test_the_printed_link_lists_the_newest_sweeps_variants_best_first(study, link, page):
    page.goto(link)
    page.get_by_text("3 matching runs").wait_for()
    figures = reported(study)
    rows = [page.locator(f'[role=row][row-index="{place}"]') for place in range(3)]
    order = [row.get_by_role("link").first.inner_text() for row in rows]
    assert (order[0], set(order)) == ("linear", set(MODELS))
    for row, name in zip(rows, order, strict=True):
        expect(row.locator('[col-id*="model.name"]')).to_have_text(MODELS[name])
        for metric in ("best/validation/auroc", "test/auroc", "external/external/auroc"):
            shown = row.locator(f'[col-id*="`{metric}`"]').inner_text()
            assert float(shown.strip(".…")) == pytest.approx(figures[name][metric], abs=1e-6)


def test_each_variants_numbers_are_the_reports(study, link, page):
    runs = json.loads((study.folder / "reports/sweep.json").read_text())["variant_runs"]
    for name, run_id in runs.items():
        shown = rows_at(page, f"{link.partition('#')[0]}#/experiments/1/runs/{run_id}")
        assert (shown["variant"], shown["model.name"]) == ([name], [MODELS[name]])
        assert_same_figures(shown, [reported(study)[name]])


def test_each_versions_numbers_stand_beside_its_own_parameters(study, link, page):
    client, home = registry(study.folder), link.partition("#")[0]
    versions = [client.get_model_version("small", number) for number in "12"]
    query = f'name="small"&runs={json.dumps({v.version: v.run_id for v in versions})}'
    shown = rows_at(page, f"{home}#/compare-model-versions?{query}")
    assert (shown["model.name"], shown["variant"]) == (["abmil", "logistic"], ["full", "linear"])
    assert_same_figures(shown, study.reports)

    page.goto(f"{home}#/models/small")
    page.get_by_text("Pass: logistic (linear)").wait_for()
    page.goto(f"{home}#/models/small/versions/2")
    page.get_by_text(f"estimate {study.reports[1]['external/external/auroc']:.3f}").wait_for()
    page.get_by_text("internal (internal): trained or tuned on 120 of 120 slides").wait_for()
    path = client.download_artifacts(versions[1].run_id, "verdict.json")
    assert pd.read_json(path, typ="series")["version"] == 2


def test_a_version_from_the_button_register_model_can_be_promoted(study, link, page):
    model = registry(study.folder).get_model_version("small", "2").source.removeprefix("models:/")
    page.goto(f"{link.partition('#')[0]}#/experiments/1/models/{model}")
    page.get_by_text("v2", exact=True).wait_for()
    assert "Datasets used\nNone" not in page.inner_text("body")
    page.get_by_role("button", name="Register model").click()
    page.get_by_role("dialog").get_by_role("combobox").click()
    page.get_by_title("small", exact=True).click()
    with page.expect_response("**/model-versions/create"):
        page.get_by_role("button", name="Register", exact=True).click()
    assert study.opened().promote(version=3).version == 3
    assert len(registry(study.folder).search_model_versions()) == 3
    assert study.opened().rollback().version == 2


@pytest.mark.parametrize("kind", ["sweep", "variant", "trial"])
def test_a_deleted_run_comes_back_with_its_metrics(study, kind):
    def newest():
        runs = (run for run in runs_of(study.folder) if run.data.params["variant"] == "linear")
        own = [r for r in runs if r.data.tags["kind"] == kind and r.data.params.get("fold") != "1"]
        sweep = json.loads((study.folder / "reports/sweep.json").read_text())["run_id"]
        return next(r for r in own if r.data.tags.get("sweep_run", r.info.run_id) == sweep)

    before = newest()
    registry(study.folder).delete_run(before.info.run_id)
    (study.folder / "reports/sweep.json").unlink()  # Any cause to look at the sweep again.
    study.run()
    assert newest().data.metrics == before.data.metrics
