"""A sweep on two nodes, and its results in the terminal, the report and the MLflow UI."""

import json
import shutil
import sys
from itertools import combinations
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect
from sklearn.metrics import roc_auc_score

from tests.end_to_end.two_nodes import ADDRESS, isolated
from tests.support.browser import chromium_page
from tests.support.mlflow_pages import mlflow_pages
from tests.support.studies import runs_of, slidegate

ABLATIONS = """
ablations:
  no_graph: {model.graph_alpha: 0}
  abmil: {model.name: abmil}
  by_ward: {model: {name: logistic, column: ward}}
  constant: {model.name: constant}
  explodes: {training.learning_rate: 1e30}
evaluation: {strata: [ward]}
"""
FINISHING = ["full", "no_graph", "abmil", "by_ward", "constant"]
WARD = "<script>document.title='x'</script>"


@pytest.fixture(scope="module")
def sweep(first_run, tmp_path_factory):
    cluster = [*isolated(), sys.executable, "-m", "tests.end_to_end.two_nodes"]
    study = Path(shutil.copytree(first_run.study, tmp_path_factory.mktemp("sweep") / "study"))
    with (study / "study.yaml").open("a") as settings:
        settings.write(ABLATIONS)
    for table in (study / "internal.csv", study / "external.csv"):
        rows = pd.read_csv(table)
        wards = (rows["Patient ID"].str[-3:].astype(int) // 8 % 2).map({0: WARD, 1: "=1+1"})
        rows.assign(ward=wards).to_csv(table, index=False)

    root = {"PYTHONPATH": str(Path(__file__).parents[2])}
    printed = slidegate(
        "compare",
        study,
        under=cluster,
        env=root,
        compute__address=ADDRESS,
        split__folds=2,
        training__epochs=4,
    )
    return study, printed.out


def children_of(study):
    parent = json.loads((study / "reports/sweep.json").read_text())["run_id"]
    runs = [run for run in runs_of(study) if run.data.tags.get("sweep_run") == parent]
    runs = [run for run in runs if run.data.tags["kind"] == "trial"]
    return parent, {run.info.run_name: run for run in runs}


def test_both_nodes_train_and_a_failed_trial_ends_no_other(sweep):
    _, children = children_of(sweep[0])
    finished = [run.info for run in children.values() if run.info.status == "FINISHED"]
    assert {run.run_name for run in finished} == {
        f"{v} fold {n}" for v in FINISHING for n in (0, 1)
    }
    assert any(
        a.start_time < b.end_time and b.start_time < a.end_time
        for a, b in combinations(finished, 2)
    )
    assert children["explodes fold 0"].info.status == "FAILED"
    assert "NaN" in children["explodes fold 0"].data.tags["failure"]


def test_children_share_their_parameter_and_metric_names(sweep):
    _, children = children_of(sweep[0])
    assert len({frozenset(run.data.params) for run in children.values()}) == 1
    common = {"train/loss", "validation/auroc", "test/idh_auroc", "external/external/idh_auroc"}
    assert all(common <= set(children[f"{variant} fold 0"].data.metrics) for variant in FINISHING)
    assert "train/confidence" in children["full fold 0"].data.metrics


def test_the_tables_agree_with_the_predictions(sweep):
    folder = sweep[0] / "reports/comparison"
    patients, metrics = pd.read_csv(folder / "patients.csv"), pd.read_csv(folder / "metrics.csv")
    metrics = metrics[metrics["class"].isna() & metrics["within"].isna()]
    reported = metrics.set_index(["cohort", "variant", "level", "output", "metric"])["value"]
    for (cohort, variant), own in patients.groupby(["cohort", "variant"]):
        assert (
            len(own) == own["patient_id"].nunique() == {"external": 32, "internal test": 40}[cohort]
        )
        area = roc_auc_score(own["true_idh"] == "mutant", own["idh_mutant"])
        assert reported[cohort, variant, "patient", "idh", "auroc"] == pytest.approx(area)
    assert "'=1+1" in set(patients["stratum_ward"])
    assert r"no\_graph" in (folder / "tables/external-auroc.tex").read_text()
    rows = {line.split()[0]: line for line in sweep[1].splitlines() if line.strip()}
    assert "worse" in rows["constant"]
    assert "within noise" in rows["no_graph"]


@pytest.fixture(scope="module")
def page():
    with chromium_page() as opened:
        yield opened


def test_the_report_is_self_contained_and_keeps_text_as_text(sweep, page, tmp_path):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    report = Path(shutil.copy(sweep[0] / "reports/comparison/report.html", tmp_path))
    page.goto(report.as_uri())
    assert [url for url in asked if not url.startswith("data:")] == [report.as_uri()]
    assert page.title() == "small: comparison"
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 8
    assert page.get_by_role("cell", name=WARD, include_hidden=True).count() == 2
    expect(page.get_by_text("The trial explodes fold 0 failed")).to_be_visible()


def test_the_mlflow_ui_compares_the_children_and_opens_the_report(sweep, page):
    parent, children = children_of(sweep[0])
    with mlflow_pages(sweep[0]) as link:
        home, experiment = link.partition("/#")[0], children["full fold 0"].info.experiment_id
        chosen = [children[f"{name} fold 0"].info.run_id for name in ("full", "no_graph", "abmil")]
        page.goto(
            f"{home}/#/compare-runs?runs={json.dumps(chosen)}&experiments={json.dumps([experiment])}"
        )
        for text in ("no_graph fold 0", "model.graph_alpha", "external/external/idh_auroc"):
            expect(page.get_by_text(text, exact=True).first).to_be_attached(timeout=60_000)

        page.goto(f"{home}/#/experiments/{experiment}/runs/{parent}/artifacts/report.html")
        report = page.frame_locator("iframe").first
        expect(report.get_by_text("It was chosen on internal validation")).to_be_visible(
            timeout=60_000
        )
