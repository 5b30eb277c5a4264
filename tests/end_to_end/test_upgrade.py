"""A study that the last release made opens whole."""

import json
import subprocess

import pandas as pd
import pytest

from tests.support.programs import unavailable
from tests.support.released import has_release, install_release
from tests.support.studies import (
    champion_of,
    dvc_status,
    opened,
    registry,
    runs_of,
    slidegate,
    write_study,
)


@pytest.mark.long
def test_it_keeps_its_runs_versions_and_champion_also_after_clean(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # It would put this checkout first.
    if not has_release():
        unavailable("this checkout lacks the release's commit")
    release, study = install_release(tmp_path / "release"), tmp_path / "study"
    write_study(study, tmp_path / "slides")
    slide = min(tmp_path.glob("slides/external/*"))
    predicting = ["predict", study, slide, "--no-heatmaps", "--out"]
    subprocess.run([release, "run", study], check=True)
    seed = "--set=training.seed=1"
    assert subprocess.call([release, "gate", study, seed]) in (0, 3)
    subprocess.run([release, "promote", study, seed, "--force", "--reason=A test."], check=True)
    subprocess.run([release, *predicting, tmp_path / "old"], check=True)
    runs, expected = (
        {run.info.run_id for run in runs_of(study)},
        pd.read_csv(tmp_path / "old/predictions.csv"),
    )

    def check(out):
        assert {run.info.run_id for run in runs_of(study)} >= runs
        assert [v.version for v in registry(study).search_model_versions()][-2:] in ([1, 2], [2, 1])
        assert "from Slidegate 0.1.0" in slidegate(*predicting, out).out
        found = pd.read_csv(out / "predictions.csv")
        assert found["idh_mutant"][0] == pytest.approx(expected["idh_mutant"][0], abs=0.05)

    status = slidegate("status", study, "--json").json
    assert (status["champion"], len(status["sweeps"]), len(status["versions"])) == (2, 2, 2)
    check(tmp_path / "new")
    slidegate("embed", study)
    freed = slidegate("clean", study, "--json").json["freed"]
    assert (len(freed["trials"]["paths"]), len(freed["feature sets"]["paths"])) == (2, 1)
    check(tmp_path / "cleaned")
    assert slidegate("rollback", study, "--json").json["version"] == champion_of(study) == 1

    oldest = status["sweeps"][-1]
    restored = slidegate("restore", study, "--run", oldest["run_id"], "--json").json
    assert restored["data_version"] == oldest["data_version"]
    slidegate("train", study, "--restored")
    gate = opened(study).run().gate
    assert (gate.challenged, gate.cause, len(gate.verdict.rules)) == (1, "", 4)
    card = (study / "reports/gate/model-card.md").read_text()
    assert card.partition("## Earlier attempts")[2].count(", full (model ") == 2
    assert gate.verdict.holds == []
    attempts = sorted(study.glob("attempts/2*.json"))
    assert [rule["at_least"] for rule in json.loads(attempts[0].read_text())["rules"]] == [0.55] * 2
    assert dvc_status(study) == {}
    assert opened(study).promote(force="A test.").version == 3
    assert opened(study).rollback().version == 1
